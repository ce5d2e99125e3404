#include "supervisor/recovery/watch.h"

#include <netlink/socket.h>
#include <sys/param.h>

#include "nsutil/log.h"
#include "nsutil/uevent.h"
#include "proto/grpc/events.h"
#include "supervisor/recovery/daemons.h"
#include "supervisor/recovery/healer.h"
#include "supervisor/recovery/pass.h"
#include "supervisor/recovery/workloads.h"
#include "supervisor/volume/table_watch.h"

/* Each kind of work costs time for every volume, so with many it is done less often. */
enum {
	SETTLE_MS = 200,
	COMPARE_MS_PER_VOLUME = 4,
	PROBE_MS_PER_VOLUME = 200,
	/* The first probes follow the start of recovery, but do not wait long for a plugin. */
	FIRST_PROBE_MS = 2000
};

/* Passes of one scope, one at a time. */
struct probe_round {
	struct mount_watch *watch;
	enum pass_scope scope;
	struct event *timer;
	bool running;
};

struct mount_watch {
	struct node *node;
	struct children *children;
	struct healer healer;
	struct node_listener operations, passes;
	struct probe_round unprobed, responsive, hung;

	/* While there are volumes. What could not be made is NULL. */
	struct table_watch *table;
	struct daemon_watch *daemons;
	struct nl_sock *uevents;
	struct event *device_event;
};

static bool is_probed(const struct volume *volume, enum probe_scope scope)
{
	const struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry)
		if (scope == PROBE_ALL ? vpath->record.mount_count > 0
				       : scope == PROBE_FUSE && vpath_has_fuse(vpath))
			return true;
	return false;
}

static int64_t count_volumes(const struct mount_watch *watch, enum probe_scope scope)
{
	const struct volume *volume;
	int64_t count = 0;

	TAILQ_FOREACH(volume, &watch->node->volumes.list, entry)
		count += is_probed(volume, scope);
	return count;
}

static void schedule(struct probe_round *round, int64_t delay_ms)
{
	if (!evtimer_pending(round->timer, NULL))
		timer_start(round->timer, delay_ms);
}

static void on_probed(void *arg, const struct recovery_rows *rows, bool failed)
{
	(void)rows, (void)failed;
	((struct probe_round *)arg)->running = false;
}

static void on_probe(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct probe_round *round = arg;
	struct mount_watch *watch = round->watch;
	const struct settings *settings = watch->node->settings;
	bool periodic = round->scope == PASS_RESPONSIVE;
	struct pass_options options = { .scope = round->scope,
					.terms.dry_run = true,
					.queue_behind = true,
					.probe_all = !periodic || settings->probe == PROBE_ALL };
	int64_t count = periodic ? count_volumes(watch, settings->probe) : 0;
	struct err e;

	if (count > 0 || round->running)
		schedule(round, MAX(count * PROBE_MS_PER_VOLUME, settings->probe_interval_ms));
	if (round->running)
		return;
	round->running = true;
	if (pass_start(watch->node, &options, on_probed, round, &e) < 0) {
		log_warn("cannot probe the volumes: %s", e.msg);
		round->running = false;
		schedule(round, settings->probe_interval_ms);
	}
}

/* Whoever has asked for the table, all views of health learn from it. */
static void compare(void *arg, const struct mount_table *table)
{
	struct mount_watch *watch = arg;
	struct volume *volume;
	struct volume_path *vpath;

	TAILQ_FOREACH(volume, &watch->node->volumes.list, entry) {
		bool changing = op_work_is_queued(volume);

		volume->compare_owed = changing || volume->calls > 0;
		TAILQ_FOREACH(vpath, &volume->paths, entry)
			if (!changing && !vpath->work.calling)
				health_note_table(vpath, table);
	}
}

static int64_t compare_delay_ms(void *arg)
{
	return SETTLE_MS + COMPARE_MS_PER_VOLUME * count_volumes(arg, PROBE_ALL);
}

static void on_table(void *arg, const struct mount_table *table, const struct err *e)
{
	(void)arg;
	if (!table)
		log_warn("%s", e->msg);
}

static void on_removal(void *arg, dev_t device, const char *name)
{
	struct mount_watch *watch = arg;
	struct volume *volume;
	struct volume_path *vpath;

	TAILQ_FOREACH(volume, &watch->node->volumes.list, entry)
		TAILQ_FOREACH(vpath, &volume->paths, entry)
			health_note_removal(vpath, device, name);
}

static void on_device_event(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	uevent_read_removals(((struct mount_watch *)arg)->uevents, on_removal, arg);
}

static void deactivate(struct mount_watch *watch)
{
	table_watch_free(watch->table);
	daemon_watch_free(watch->daemons);
	event_release(&watch->device_event);
	nl_socket_free(watch->uevents);
	watch->table = NULL;
	watch->daemons = NULL;
	watch->uevents = NULL;
}

/* What cannot be watched is left to the probe, and to `status`. */
static void activate(struct mount_watch *watch)
{
	struct table_watch_user user = { compare_delay_ms, on_table, watch };
	struct err e;

	deactivate(watch);
	watch->daemons = daemon_watch_new(watch->node, watch->children);
	/* A mount may have changed before this. */
	if ((watch->table = table_watch_new(watch->node, user, &e)))
		table_watch_schedule(watch->table);
	else
		log_warn("%s", e.msg);
	if (!(watch->uevents = uevent_open(&e)))
		log_warn("%s", e.msg);
	else if ((watch->device_event =
			  event_new(watch->node->base, nl_socket_get_fd(watch->uevents),
				    EV_READ | EV_PERSIST, on_device_event, watch)))
		event_add(watch->device_event, NULL);
}

static void watch_volume(struct mount_watch *watch, struct volume *volume)
{
	const struct settings *settings = watch->node->settings;

	if (!watch->daemons || !watch->table)
		activate(watch);
	if (watch->daemons)
		daemon_watch_consider(watch->daemons, volume);
	if (watch->table && volume->compare_owed && !op_work_is_queued(volume))
		table_watch_schedule(watch->table);
	if (is_probed(volume, settings->probe))
		schedule(&watch->responsive, settings->probe_interval_ms);
	/* Whatever --probe says: else it would stay unknown, or hung, for good. */
	if (volume_awaits_probe(volume))
		schedule(&watch->unprobed, settings->probe_interval_ms);
	if (volume_is_hung(volume))
		schedule(&watch->hung, settings->probe_interval_ms);
}

static void watch_all(struct mount_watch *watch, int64_t first_probe_ms)
{
	struct volume *volume;

	TAILQ_FOREACH(volume, &watch->node->volumes.list, entry)
		if (volume_is_known(volume))
			watch_volume(watch, volume);
	if (!TAILQ_EMPTY(&watch->node->volumes.list))
		timer_start(watch->unprobed.timer, first_probe_ms);
}

/* It may have adopted mounts, on which no operation has to follow. */
static void on_pass_begun(void *arg, struct volume *volume)
{
	(void)volume;
	watch_all(arg, 0);
}

static void on_operation_ended(void *arg, struct volume *volume)
{
	struct mount_watch *watch = arg;
	const struct volume_table *volumes = &watch->node->volumes;

	if (volume_is_known(volume)) {
		watch_volume(watch, volume);
		healer_consider(&watch->healer, volume);
		workloads_consider(watch->node, volume);
	} else if (TAILQ_FIRST(&volumes->list) == volume && !TAILQ_NEXT(volume, entry)) {
		event_del(watch->unprobed.timer);
		event_del(watch->responsive.timer);
		event_del(watch->hung.timer);
		deactivate(watch);
	}
}

static bool round_init(struct probe_round *round, struct mount_watch *watch, enum pass_scope scope)
{
	*round = (struct probe_round){ watch, scope,
				       .timer = evtimer_new(watch->node->base, on_probe, round) };
	return round->timer != NULL;
}

struct mount_watch *watch_new(struct node *node, struct recovery *recovery,
			      struct children *children)
{
	struct mount_watch *watch = malloc(sizeof *watch);

	if (!watch)
		return NULL;
	*watch = (struct mount_watch){
		.node = node,
		.children = children,
		.healer = { node, recovery },
		.operations = { NODE_OPERATION_ENDED, on_operation_ended, .arg = watch },
		.passes = { NODE_PASS_BEGUN, on_pass_begun, .arg = watch },
	};
	if (!round_init(&watch->unprobed, watch, PASS_UNPROBED) ||
	    !round_init(&watch->responsive, watch, PASS_RESPONSIVE) ||
	    !round_init(&watch->hung, watch, PASS_HUNG)) {
		watch_free(watch);
		return NULL;
	}
	node_listen(node, &watch->operations);
	node_listen(node, &watch->passes);
	table_reader_observe(node->reader, compare, watch);
	watch_all(watch, FIRST_PROBE_MS);
	return watch;
}

void watch_free(struct mount_watch *watch)
{
	if (!watch)
		return;
	table_reader_observe(watch->node->reader, NULL, NULL);
	deactivate(watch);
	event_release(&watch->unprobed.timer);
	event_release(&watch->responsive.timer);
	event_release(&watch->hung.timer);
	free(watch);
}
