#include "supervisor/recovery/healer.h"

#include <sys/param.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"

enum {
	FIRST_DELAY_MS = 1000,
	LONGEST_DELAY_MS = 256000,
	ATTEMPTS_MAX = 350, /* a day's worth: storage can be away for long */
	/* A daemon that keeps dying is healed this often in a row, and then once per interval. */
	BURST = 256,
	INTERVAL_MS = 10000
};

static unsigned count_dead(const struct volume *volume)
{
	const struct volume_path *vpath;
	unsigned count = 0;

	TAILQ_FOREACH(vpath, &volume->paths, entry)
		count += vpath_needs_heal(vpath);
	return count;
}

/* The end of the operation brings healer_consider() after this. */
static void on_done(void *arg, struct volume *volume, struct recovery_rows *rows, bool failed)
{
	(void)arg;
	volume->healing = false;
	/* It may have died again already, which is no failure of this attempt. */
	if (!failed && rows_have(rows, ROW_DONE))
		volume->heal_attempts = 0;
	if (count_dead(volume) > 0 && volume->heal_attempts == ATTEMPTS_MAX)
		log_error("volume '%s': giving up after %d attempts to heal it; remove the cause, "
			  "and run 'nssup recover'",
			  volume_label(volume), ATTEMPTS_MAX);
}

static void on_due(void *arg, struct volume *volume)
{
	struct healer *healer = arg;
	struct recovery_terms terms = recovery_usual_terms(healer->recovery);
	struct err e;

	terms.plan.only_dead = true;
	terms.done = on_done;
	if (volume_is_known(volume) && node_has_plugin(healer->node) &&
	    recover_volume(healer->node, volume, &terms, &e) == 0)
		return;
	on_done(NULL, volume, NULL, true);
	healer_consider(healer, volume);
}

static int64_t next_delay(const struct settings *settings, struct volume *volume)
{
	int64_t now = clock_now_ms(), earliest = now - (int64_t)BURST * INTERVAL_MS;
	int64_t delay = volume->heal_attempts ? backoff_ms(FIRST_DELAY_MS, LONGEST_DELAY_MS,
							   volume->heal_attempts - 1)
					      : settings->heal_delay_ms;

	if (!volume->heal_turn_ms || volume->heal_turn_ms < earliest)
		volume->heal_turn_ms = earliest;
	volume->heal_turn_ms += INTERVAL_MS;
	return MAX(volume->heal_turn_ms - now, delay);
}

void healer_consider(struct healer *healer, struct volume *volume)
{
	struct node *node = healer->node;
	struct event *timer = volume->timers[VOLUME_TIMER_HEAL].event;
	unsigned dead = count_dead(volume);

	/* What could not be healed must cost a later death neither its attempts nor its time. */
	if (dead == 0 || dead > volume->dead_paths) {
		bool backing_off = dead == 0 || volume->heal_attempts > 1;

		if (volume->healing && backing_off && evtimer_pending(timer, NULL)) {
			event_del(timer);
			volume->healing = false;
		}
		volume->heal_attempts = 0;
	}
	volume->dead_paths = dead;
	/* A plugin that comes back brings a recovery with it. */
	if (volume->healing || dead == 0 || node->settings->heal == HEAL_OFF ||
	    volume->heal_attempts == ATTEMPTS_MAX || !node_may_start_work(node))
		return;
	volume->healing =
		volume_start_timer(volume, VOLUME_TIMER_HEAL, node->base,
				   next_delay(node->settings, volume), on_due, healer) == 0;
	volume->heal_attempts += volume->healing;
}
