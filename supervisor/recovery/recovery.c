#include "supervisor/recovery/recovery.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"
#include "supervisor/recovery/pass.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/worker/volume_timer.h"

enum {
	FIRST_RETRY_MS = 1000,
	RETRIES_MAX = 9,
	CALLS_PER_CENSUS =
		64, /* and one more for each entry of the volume table, which pays for it */
	LEFTOVERS_TOLERATED = 32
};

struct recovery {
	struct node *node;
	struct plugin_link *link;
	struct link_listener listener;
	struct network_wait network;
	struct event *retry;
	unsigned retries;
	struct volume_timers second_looks;
	size_t calls_since_census, entries_at_census;
};

static void on_done(void *arg, json_t *steps, bool failed)
{
	struct recovery *recovery = arg;
	struct timeval delay = clock_timeval((int64_t)FIRST_RETRY_MS << recovery->retries);

	log_line(json_array_size(steps) > 0 ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG,
		 "recovery has finished%s", failed ? ", and some of it failed" : "");
	if (evtimer_pending(recovery->retry, NULL))
		return;
	/* Tomorrow's failure gets as many tries as today's. */
	if (!failed || recovery->retries == RETRIES_MAX) {
		recovery->retries = 0;
		return;
	}
	recovery->retries++;
	event_add(recovery->retry, &delay);
	log_info("recovery is tried again in %lld s", (long long)delay.tv_sec);
}

static void run(struct recovery *recovery, enum pass_scope scope, const struct volume *only)
{
	struct pass_options options = { .scope = scope,
					.only = only,
					.plan.with_plugin = true,
					.heal = recovery->node->settings->heal,
					.network = &recovery->network };
	struct err e;

	if (!node_has_plugin(recovery->node) || stop_has_begun(recovery->node->stop))
		return;
	if (pass_start(recovery->node, &options, on_done, recovery, &e) < 0) {
		log_error("cannot recover: %s", e.msg);
		on_done(recovery, NULL, true);
	}
}

static void on_retry(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	run(arg, PASS_SUSPECTS, NULL);
}

static void note_driver(struct node *node)
{
	const char *name = link_facts(node->link)->name;
	struct volume_table *volumes = &node->volumes;
	struct err e;

	if (!*name || strcmp(name, volumes->driver) == 0)
		return;
	if (*volumes->driver && !TAILQ_EMPTY(&volumes->list))
		log_warn("the checkpoint was written for the driver '%s', and this is '%s'; each "
			 "driver needs a --state-dir of its own",
			 volumes->driver, name);
	snprintf(volumes->driver, sizeof volumes->driver, "%s", name);
	checkpoint_save_node(volumes, STORE_LAZY, &e);
}

static void on_link_event(void *arg, enum link_event event)
{
	struct recovery *recovery = arg;

	if (event != LINK_DOWN)
		note_driver(recovery->node);
	/* Managed volumes need the controller, and its answers may come late. */
	if (event == LINK_DOWN || (event == LINK_LEARNED && !recovery->node->volumes.by_name))
		return;
	recovery->retries = 0;
	event_del(recovery->retry);
	run(recovery, PASS_SUSPECTS, NULL);
}

void recovery_revisit(struct recovery *recovery, const struct volume *volume)
{
	if (recovery->node->pool && volume_is_known(volume))
		run(recovery, PASS_LISTED, volume);
}

static void on_second_look(struct volume_timer *look)
{
	struct recovery *recovery = look->set->owner;
	const struct volume *volume = volume_by_id(&recovery->node->volumes, look->id);

	volume_timer_free(look);
	if (volume)
		recovery_revisit(recovery, volume);
}

/* With one timer for all, a volume whose calls keep timing out would keep the others waiting. */
void recovery_after_call_timeout(struct recovery *recovery, const struct volume *volume)
{
	int64_t delay_ms = recovery->node->settings->call_timeout_ms;
	struct timeval delay = clock_timeval(delay_ms);

	if (volume_timer_set(&recovery->second_looks, volume->id, delay_ms) < 0)
		event_add(recovery->retry, &delay);
}

static size_t count_leftovers(const struct volume_table *volumes, size_t *entries)
{
	const struct volume *volume;
	const struct volume_path *vpath;
	const struct made_dir *dir;
	size_t leftovers = 0;

	*entries = 0;
	TAILQ_FOREACH(volume, &volumes->list, entry)
		TAILQ_FOREACH(vpath, &volume->paths, entry) {
			leftovers += vpath_was_refused(vpath);
			++*entries;
		}
	LIST_FOREACH(dir, &volumes->dirs, entry) {
		leftovers += !vpath_within(volumes, dir->path);
		++*entries;
	}
	return leftovers;
}

void recovery_after_call(struct recovery *recovery)
{
	struct node *node = recovery->node;
	struct pass_options options = { .scope = PASS_REFUSED,
					.plan.with_plugin = true,
					.network = &recovery->network };
	struct err e;

	if (++recovery->calls_since_census < CALLS_PER_CENSUS + recovery->entries_at_census ||
	    !node->pool || !node_has_plugin(node) || stop_has_begun(node->stop))
		return;
	recovery->calls_since_census = 0;
	if (count_leftovers(&node->volumes, &recovery->entries_at_census) > LEFTOVERS_TOLERATED &&
	    pass_start(node, &options, NULL, NULL, &e) < 0)
		log_warn("cannot clear away what calls have left: %s", e.msg);
}

struct network_wait *recovery_network(struct recovery *recovery)
{
	return &recovery->network;
}

struct recovery *recovery_new(struct node *node, bool automatic)
{
	struct recovery *recovery = malloc(sizeof *recovery);

	if (!recovery)
		return NULL;
	*recovery = (struct recovery){
		.node = node,
		.link = automatic ? node->link : NULL,
		.network = { .node = node, .watch_fd = -1 },
		.second_looks = { node->base, on_second_look, recovery, { NULL } },
		.retry = evtimer_new(node->base, on_retry, recovery)
	};
	if (!recovery->retry) {
		free(recovery);
		return NULL;
	}
	if (node->link && node->volumes.by_name)
		link_need_controller(node->link);
	if (recovery->link)
		link_listen(recovery->link, &recovery->listener, on_link_event, recovery);
	return recovery;
}

void recovery_free(struct recovery *recovery)
{
	if (!recovery)
		return;
	if (recovery->link)
		link_unlisten(recovery->link, &recovery->listener);
	network_wait_end(&recovery->network);
	volume_timers_clear(&recovery->second_looks);
	event_free(recovery->retry);
	free(recovery);
}
