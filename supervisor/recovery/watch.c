#include "supervisor/recovery/watch.h"

#include <netlink/socket.h>
#include <string.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"
#include "nsutil/mount/changes.h"
#include "nsutil/mount/table.h"
#include "nsutil/uevent.h"
#include "proto/grpc/events.h"
#include "supervisor/recovery/healer.h"
#include "supervisor/recovery/pass.h"
#include "supervisor/recovery/workloads.h"

/* Each kind of work costs time for every volume, so with many it is done less often. */
enum {
	SETTLE_MS = 200,
	COMPARE_MS_PER_VOLUME = 4,
	PROBE_MS_PER_VOLUME = 200,
	EXIT_MS_PER_VOLUME = 2
};

struct mount_watch {
	struct node *node;
	struct healer healer;
	struct node_listener operations;
	struct child_watch orphans;
	struct event *compare_timer, *probe_timer, *exit_timer, *hung_timer;
	struct table_request table_request;
	bool compare_owed; /* a volume was busy when the table was last compared */
	int64_t last_exit_probe_ms;

	/* While there are volumes. */
	bool active;
	struct mount_changes changes;
	struct nl_sock *uevents;
	struct event *changed, *device_event;
};

static bool is_probed(const struct volume_path *vpath, enum probe_scope scope)
{
	for (unsigned i = 0; i < vpath->record.mount_count; i++)
		if (scope == PROBE_ALL || strncmp(vpath->record.mounts[i].fs_type, "fuse", 4) == 0)
			return true;
	return false;
}

static int64_t count_volumes(const struct mount_watch *watch, enum probe_scope scope)
{
	const struct volume *volume;
	const struct volume_path *vpath;
	int64_t count = 0;

	TAILQ_FOREACH(volume, &watch->node->volumes.list, entry)
		TAILQ_FOREACH(vpath, &volume->paths, entry)
			if (is_probed(vpath, scope)) {
				count++;
				break;
			}
	return count;
}

static void start_unless_pending(struct event *timer, int64_t ms)
{
	if (!evtimer_pending(timer, NULL))
		timer_start(timer, ms);
}

static void on_table(void *arg, const struct mount_table *table, const struct err *e)
{
	struct mount_watch *watch = arg;
	struct volume *volume;
	struct volume_path *vpath;

	watch->compare_owed = !table;
	if (!table) {
		log_warn("%s", e->msg);
		return;
	}
	TAILQ_FOREACH(volume, &watch->node->volumes.list, entry) {
		if (!TAILQ_EMPTY(&volume->queue) || volume->calls > 0) {
			watch->compare_owed = true;
			continue;
		}
		TAILQ_FOREACH(vpath, &volume->paths, entry)
			health_note_table(vpath, table);
	}
}

static void on_compare(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct mount_watch *watch = arg;

	mount_changes_drain(&watch->changes);
	event_add(watch->changed, NULL);
	table_reader_ask(watch->node->reader, &watch->table_request, on_table, watch);
}

static void on_mounts_changed(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct mount_watch *watch = arg;

	start_unless_pending(watch->compare_timer,
			     SETTLE_MS + COMPARE_MS_PER_VOLUME * count_volumes(watch, PROBE_ALL));
}

static void probe(struct mount_watch *watch, enum pass_scope scope, enum probe_scope which)
{
	struct pass_options options = { .scope = scope,
					.terms.dry_run = true,
					.queue_behind = true,
					.probe_all = which == PROBE_ALL };
	struct err e;

	if (pass_start(watch->node, &options, NULL, NULL, &e) < 0)
		log_warn("cannot probe the volumes: %s", e.msg);
}

static void on_probe(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct mount_watch *watch = arg;
	const struct settings *settings = watch->node->settings;
	int64_t count = count_volumes(watch, settings->probe), paced = count * PROBE_MS_PER_VOLUME;

	if (count == 0)
		return;
	probe(watch, PASS_RESPONSIVE, settings->probe);
	start_unless_pending(watch->probe_timer, paced > settings->probe_interval_ms
							 ? paced
							 : settings->probe_interval_ms);
}

/* Whatever --probe says: nssup answers for a hung mount in the plugin's place. */
static void on_hung_probe(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	probe(arg, PASS_HUNG, PROBE_FUSE);
}

static void on_exit_probe(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct mount_watch *watch = arg;

	watch->last_exit_probe_ms = clock_now_ms();
	probe(watch, PASS_RESPONSIVE, PROBE_FUSE);
}

/* Nothing says which mount it served, if any. */
static void on_orphan_exit(void *arg, pid_t pid, int status)
{
	(void)pid, (void)status;
	struct mount_watch *watch = arg;
	int64_t count = count_volumes(watch, PROBE_FUSE);

	if (count > 0)
		start_unless_pending(watch->exit_timer, watch->last_exit_probe_ms +
								count * EXIT_MS_PER_VOLUME -
								clock_now_ms());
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
	event_release(&watch->changed);
	event_release(&watch->device_event);
	mount_changes_close(&watch->changes);
	nl_socket_free(watch->uevents);
	watch->uevents = NULL;
	watch->active = watch->compare_owed = false;
}

/* What cannot be watched is left to the probe, and to `status`. */
static void activate(struct mount_watch *watch)
{
	struct event_base *base = watch->node->base;
	struct err e;

	watch->active = true;
	if (mount_changes_open(&watch->changes, &watch->node->ns, &e) < 0)
		log_warn("%s", e.msg);
	else if ((watch->changed =
			  event_new(base, watch->changes.fd, EV_READ, on_mounts_changed, watch)))
		event_add(watch->changed, NULL);
	if (!(watch->uevents = uevent_open(&e)))
		log_warn("%s", e.msg);
	else if ((watch->device_event = event_new(base, nl_socket_get_fd(watch->uevents),
						  EV_READ | EV_PERSIST, on_device_event, watch)))
		event_add(watch->device_event, NULL);
}

static void start_probing(struct mount_watch *watch)
{
	const struct settings *settings = watch->node->settings;

	if (settings->probe != PROBE_NONE)
		start_unless_pending(watch->probe_timer, settings->probe_interval_ms);
}

static void on_operation_ended(void *arg, struct volume *volume)
{
	struct mount_watch *watch = arg;
	const struct volume_table *volumes = &watch->node->volumes;
	const struct volume_path *vpath;

	if (volume_is_known(volume)) {
		if (!watch->active)
			activate(watch);
		if (watch->compare_owed && !evtimer_pending(watch->compare_timer, NULL))
			on_mounts_changed(-1, 0, watch);
		TAILQ_FOREACH(vpath, &volume->paths, entry) {
			if (is_probed(vpath, watch->node->settings->probe))
				start_probing(watch);
			if (vpath->observed.probe_result == MOUNT_HUNG)
				start_unless_pending(watch->hung_timer,
						     watch->node->settings->probe_interval_ms);
		}
		healer_consider(&watch->healer, volume);
		workloads_consider(watch->node, volume);
	} else if (TAILQ_FIRST(&volumes->list) == volume && !TAILQ_NEXT(volume, entry)) {
		event_del(watch->compare_timer);
		event_del(watch->probe_timer);
		deactivate(watch);
	}
}

struct mount_watch *watch_new(struct node *node, struct recovery *recovery,
			      struct children *children)
{
	struct mount_watch *watch = malloc(sizeof *watch);

	if (!watch)
		return NULL;
	*watch = (struct mount_watch){ .node = node,
				       .healer = { node, recovery },
				       .operations = { NODE_OPERATION_ENDED, on_operation_ended,
						       .arg = watch },
				       .compare_timer = evtimer_new(node->base, on_compare, watch),
				       .probe_timer = evtimer_new(node->base, on_probe, watch),
				       .exit_timer = evtimer_new(node->base, on_exit_probe, watch),
				       .hung_timer = evtimer_new(node->base, on_hung_probe, watch),
				       .changes = MOUNT_CHANGES_CLOSED };
	if (!watch->compare_timer || !watch->probe_timer || !watch->exit_timer ||
	    !watch->hung_timer) {
		watch_free(watch);
		return NULL;
	}
	children_watch_orphans(children, &watch->orphans, on_orphan_exit, watch);
	node_listen(node, &watch->operations);
	if (!TAILQ_EMPTY(&node->volumes.list)) {
		activate(watch);
		start_probing(watch);
	}
	return watch;
}

void watch_free(struct mount_watch *watch)
{
	if (!watch)
		return;
	children_unwatch(&watch->orphans);
	deactivate(watch);
	event_release(&watch->compare_timer);
	event_release(&watch->probe_timer);
	event_release(&watch->exit_timer);
	event_release(&watch->hung_timer);
	free(watch);
}
