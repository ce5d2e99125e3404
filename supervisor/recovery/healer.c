#include "supervisor/recovery/healer.h"

#include <sys/param.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"
#include "supervisor/recovery/pass.h"
#include "supervisor/worker/volume_timer.h"

enum {
	FIRST_DELAY_MS = 1000,
	LAST_DOUBLING = 9,
	ATTEMPTS_MAX = 350, /* a day's worth: storage can be away for long */
	/* A daemon that keeps dying is healed this often in a row, and then once per interval. */
	BURST = 256,
	INTERVAL_MS = 10000
};

struct healer {
	struct node *node;
	struct recovery *recovery;
	struct volume_timers heals;
};

static unsigned count_dead(const struct volume *volume)
{
	const struct volume_path *vpath;
	unsigned count = 0;

	TAILQ_FOREACH(vpath, &volume->paths, entry)
		count += vpath->wanted && vpath->established && !vpath->traits.ephemeral &&
			 !vpath->stands_for && !vpath->uncovered &&
			 (vpath->probe_result == MOUNT_DEAD || vpath->daemon_died);
	return count;
}

static void on_done(void *arg, json_t *steps, bool failed)
{
	struct volume_timer *heal = arg;
	struct healer *healer = heal->set->owner;
	struct volume *volume = volume_by_id(&healer->node->volumes, heal->id);
	bool recovered = false;

	for (size_t i = 0; i < json_array_size(steps); i++)
		recovered = recovered || plan_has_result(json_array_get(steps, i), "done");
	volume_timer_free(heal);
	if (!volume)
		return;
	/* It may have died again already, which is no failure of this attempt. */
	if (!failed && recovered)
		volume->heal_attempts = 0;
	if (count_dead(volume) > 0 && volume->heal_attempts == ATTEMPTS_MAX)
		log_error(
			"volume '%s': giving up after %d attempts to heal it; mend the cause, and "
			"run 'nssup recover'",
			volume_label(volume), ATTEMPTS_MAX);
	healer_consider(healer, volume);
}

static void on_due(struct volume_timer *heal)
{
	struct healer *healer = heal->set->owner;
	struct node *node = healer->node;
	const struct volume *volume = volume_by_id(&node->volumes, heal->id);
	struct pass_options options = { .scope = PASS_LISTED,
					.only = volume,
					.plan = { .with_plugin = true, .only_dead = true },
					.heal = node->settings->heal,
					.network = recovery_network(healer->recovery) };
	struct err e;

	if (!volume || !volume_is_known(volume) || !node_has_plugin(node) ||
	    pass_start(node, &options, on_done, heal, &e) < 0)
		on_done(heal, NULL, true);
}

static int64_t next_delay(const struct settings *settings, struct volume *volume)
{
	int64_t now = clock_now_ms(), earliest = now - (int64_t)BURST * INTERVAL_MS;
	int64_t delay = volume->heal_attempts
				? (int64_t)FIRST_DELAY_MS
					  << (MIN(volume->heal_attempts, LAST_DOUBLING) - 1)
				: settings->heal_delay_ms;

	if (!volume->heal_turn_ms || volume->heal_turn_ms < earliest)
		volume->heal_turn_ms = earliest;
	volume->heal_turn_ms += INTERVAL_MS;
	return volume->heal_turn_ms - now > delay ? volume->heal_turn_ms - now : delay;
}

void healer_consider(struct healer *healer, struct volume *volume)
{
	struct node *node = healer->node;
	struct volume_timer *heal =
		volume->id ? volume_timer_find(&healer->heals, volume->id) : NULL;
	unsigned dead = count_dead(volume);

	/* What could not be healed must cost a later death neither its attempts nor its time. */
	if (dead == 0 || dead > volume->dead_paths) {
		bool backing_off = dead == 0 || volume->heal_attempts > 1;

		if (heal && backing_off && volume_timer_is_waiting(heal)) {
			volume_timer_free(heal);
			heal = NULL;
		}
		volume->heal_attempts = 0;
	}
	volume->dead_paths = dead;
	if (heal || dead == 0)
		return;
	/* A plugin that comes back brings a recovery with it. */
	if (node->settings->heal == HEAL_OFF || volume->heal_attempts == ATTEMPTS_MAX ||
	    !node->pool || !node_has_plugin(node) || stop_has_begun(node->stop))
		return;
	if (volume_timer_set(&healer->heals, volume->id, next_delay(node->settings, volume)) < 0)
		return;
	volume->heal_attempts++;
}

struct healer *healer_new(struct node *node, struct recovery *recovery)
{
	struct healer *healer = malloc(sizeof *healer);

	if (healer)
		*healer =
			(struct healer){ node, recovery, { node->base, on_due, healer, { NULL } } };
	return healer;
}

void healer_free(struct healer *healer)
{
	if (healer)
		volume_timers_clear(&healer->heals);
	free(healer);
}
