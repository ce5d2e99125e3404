#include "supervisor/recovery/recovery.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"
#include "proto/grpc/events.h"
#include "supervisor/recovery/pass.h"
#include "supervisor/state/checkpoint/checkpoint.h"

enum {
	FIRST_RETRY_MS = 1000,
	RETRIES_MAX = 9,
	/* Leftovers are counted after this many calls, and one more for each path. */
	CALLS_PER_COUNT = 64,
	LEFTOVERS_TOLERATED = 32
};

struct recovery {
	struct node *node;
	struct plugin_link *link;
	struct link_listener listener;
	struct network_wait network;
	struct event *retry;
	unsigned retries;

	size_t calls_since_count, entries_at_count;
};

static void on_done(void *arg, const struct recovery_rows *rows, bool failed)
{
	struct recovery *recovery = arg;
	int64_t delay_ms = backoff_ms(FIRST_RETRY_MS, INT64_MAX, recovery->retries);

	log_line(rows && !TAILQ_EMPTY(rows) ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG,
		 "recovery has finished%s", failed ? ", and some of it failed" : "");
	if (evtimer_pending(recovery->retry, NULL))
		return;
	/* Tomorrow's failure gets as many tries as today's. */
	if (!failed || recovery->retries == RETRIES_MAX) {
		recovery->retries = 0;
		return;
	}
	recovery->retries++;
	timer_start(recovery->retry, delay_ms);
	log_info("recovery is tried again in %lld s", (long long)delay_ms / 1000);
}

struct recovery_terms recovery_usual_terms(struct recovery *recovery)
{
	return (struct recovery_terms){ .plan.with_plugin = true,
					.heal_workloads =
						recovery->node->settings->heal == HEAL_WORKLOADS,
					.network = &recovery->network };
}

static void fail_to_start(struct recovery *recovery, const struct err *e)
{
	log_error("cannot recover: %s", e->msg);
	on_done(recovery, NULL, true);
}

static void recover_suspects(struct recovery *recovery)
{
	struct pass_options options = { PASS_SUSPECTS, .terms = recovery_usual_terms(recovery) };
	struct err e;

	if (node_may_start_work(recovery->node) &&
	    pass_start(recovery->node, &options, on_done, recovery, &e) < 0)
		fail_to_start(recovery, &e);
}

static void on_retry(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	recover_suspects(arg);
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
	checkpoint_save_node(volumes, STORE_OPTIONAL | STORE_LAZY, &e);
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
	recover_suspects(recovery);
}

static void on_volume_done(void *arg, struct volume *volume, struct recovery_rows *rows,
			   bool failed)
{
	(void)volume;
	on_done(arg, rows, failed);
}

void recovery_revisit(struct recovery *recovery, struct volume *volume)
{
	struct recovery_terms terms = recovery_usual_terms(recovery);
	struct err e;

	terms.done = on_volume_done;
	terms.arg = recovery;
	if (node_may_start_work(recovery->node) && volume_is_known(volume) &&
	    recover_volume(recovery->node, volume, &terms, &e) < 0)
		fail_to_start(recovery, &e);
}

static void on_recheck(void *arg, struct volume *volume)
{
	recovery_revisit(arg, volume);
}

/* With one timer for all, a volume whose calls keep timing out would keep the others waiting. */
void recovery_after_call_timeout(struct recovery *recovery, struct volume *volume)
{
	const struct node *node = recovery->node;

	if (volume_start_timer(volume, VOLUME_TIMER_RECHECK, node->base,
			       node->settings->call_timeout_ms, on_recheck, recovery) < 0)
		timer_start(recovery->retry, node->settings->call_timeout_ms);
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
					.terms = { .plan.with_plugin = true,
						   .network = &recovery->network } };
	struct err e;

	if (++recovery->calls_since_count < CALLS_PER_COUNT + recovery->entries_at_count ||
	    !node_may_start_work(node))
		return;
	recovery->calls_since_count = 0;
	if (count_leftovers(&node->volumes, &recovery->entries_at_count) > LEFTOVERS_TOLERATED &&
	    pass_start(node, &options, NULL, NULL, &e) < 0)
		log_warn("cannot clear away what calls have left: %s", e.msg);
}

struct recovery *recovery_new(struct node *node, bool automatic)
{
	struct recovery *recovery = malloc(sizeof *recovery);

	if (!recovery)
		return NULL;
	*recovery = (struct recovery){ .node = node,
				       .link = automatic ? node->link : NULL,
				       .network = { .node = node, .watch_fd = -1 },

				       .retry = evtimer_new(node->base, on_retry, recovery) };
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

	event_free(recovery->retry);
	free(recovery);
}
