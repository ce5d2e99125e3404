#include "supervisor/recovery/daemons.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/param.h>

#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "nsutil/mount/fuse.h"
#include "proto/grpc/events.h"
#include "supervisor/recovery/pass.h"

/* A check costs time for every FUSE volume, so with many it is made less often. */
enum {
	PAUSE_US_PER_VOLUME = 500,
	PAUSE_US_PER_PROBE = 2000,
	/* A connection ends after its close is told of, so each check is repeated: after this long,
	 * then ten times as long, and so on. */
	FIRST_REPEAT_MS = 2,
	LAST_REPEAT_MS = 2000
};

struct daemon_watch {
	struct node *node;
	struct child_watch orphans;
	struct event *timer;
	int64_t pause_end_ms, repeat_ms;
	bool probes_unknown; /* the next check takes a connection that is not listed for ended */

	bool opened;
	int connections, closes_fd;
	struct event *closed;

	int keepers_fd; /* an epoll set, which a connection leaves when it is closed */
	struct event *keeper_news;
};

static bool has_ended(const struct daemon_watch *watch, dev_t device)
{
	enum fuse_connection state = fuse_connection_state(watch->connections, device);

	return state == FUSE_CONNECTION_ENDED ||
	       (state == FUSE_CONNECTION_UNKNOWN && watch->probes_unknown);
}

static bool keeper_has_news(const struct daemon_watch *watch, const struct keeper_observed *keeper)
{
	return (keeper->source_device && has_ended(watch, keeper->source_device)) ||
	       (keeper->connected && poll(&(struct pollfd){ .fd = keeper->connection }, 1, 0) > 0);
}

static bool may_have_died(const struct daemon_watch *watch, const struct volume *volume)
{
	const struct volume_path *vpath;
	dev_t alive = 0; /* most paths of a volume show the same filesystem */

	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		if (keeper_has_news(watch, &vpath->observed.keeper))
			return true;
		if (!vpath_has_fuse(vpath) || vpath->observed.probe_result == MOUNT_DEAD)
			continue;
		for (unsigned i = 0; i <= vpath->record.mount_count; i++) {
			/* A plugin that heals itself mounts anew, which only a probe has seen. */
			dev_t device = i < vpath->record.mount_count
					       ? vpath->record.mounts[i].device
					       : vpath->observed.probed_device;

			if (device && device != alive && has_ended(watch, device))
				return true;
			alive = device;
		}
	}
	return false;
}

static void schedule(struct daemon_watch *watch, int64_t delay_ms)
{
	timer_start(watch->timer, MAX(delay_ms, watch->pause_end_ms - clock_now_ms()));
}

static void on_timer(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct daemon_watch *watch = arg;
	struct volume *volume;
	int64_t pause_us = 0;

	TAILQ_FOREACH(volume, &watch->node->volumes.list, entry) {
		/* Its new mount may not be in its record yet. */
		volume->daemon_check_owed = volume_has_work(volume);
		if (!volume_has_fuse(volume))
			continue;
		pause_us += PAUSE_US_PER_VOLUME;
		if (may_have_died(watch, volume)) {
			pass_probe_suspect(watch->node, volume);
			pause_us += PAUSE_US_PER_PROBE;
		}
	}
	watch->probes_unknown = false;
	watch->pause_end_ms = clock_now_ms() + pause_us / 1000;
	if (watch->repeat_ms <= LAST_REPEAT_MS) {
		schedule(watch, watch->repeat_ms);
		watch->repeat_ms *= 10;
	}
}

static void on_closed(evutil_socket_t fd, short what, void *arg)
{
	(void)what;
	struct daemon_watch *watch = arg;

	fuse_closes_drain(fd);
	watch->probes_unknown |= watch->connections < 0;
	watch->repeat_ms = FIRST_REPEAT_MS;
	schedule(watch, 0);
}

static void on_keeper_news(evutil_socket_t fd, short what, void *arg)
{
	(void)what;
	struct epoll_event events[16];

	epoll_wait(fd, events, ARRAY_SIZE(events), 0);
	schedule(arg, 0);
}

/* What cannot be watched is left to the probes. */
static void watch_keeper(struct daemon_watch *watch, int connection)
{
	if (watch->keepers_fd < 0 && (watch->keepers_fd = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
	    (watch->keeper_news = event_new(watch->node->base, watch->keepers_fd,
					    EV_READ | EV_PERSIST, on_keeper_news, watch)))
		event_add(watch->keeper_news, NULL);
	epoll_ctl(watch->keepers_fd, EPOLL_CTL_ADD, connection,
		  &(struct epoll_event){ .events = EPOLLONESHOT });
}

static void on_orphan_exit(void *arg, pid_t pid, int status)
{
	(void)pid, (void)status;
	struct daemon_watch *watch = arg;

	watch->probes_unknown = true;
	schedule(watch, 0);
}

/* What cannot be opened leaves more to the probes. */
static void open_descriptors(struct daemon_watch *watch)
{
	struct err e;

	watch->opened = true;
	watch->connections = fuse_connections_open();
	watch->closes_fd = fuse_closes_open(&watch->node->ns, &e);
	if (watch->closes_fd < 0)
		log_line(e.sys == ENOENT ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN, "%s", e.msg);
	else if ((watch->closed = event_new(watch->node->base, watch->closes_fd,
					    EV_READ | EV_PERSIST, on_closed, watch)))
		event_add(watch->closed, NULL);
	schedule(watch, 0);
}

void daemon_watch_consider(struct daemon_watch *watch, struct volume *volume)
{
	const struct volume_path *vpath;

	if (!volume_has_fuse(volume))
		return;
	TAILQ_FOREACH(vpath, &volume->paths, entry)
		if (vpath->observed.keeper.connected)
			watch_keeper(watch, vpath->observed.keeper.connection);
	if (!watch->opened)
		open_descriptors(watch);
	if (volume->daemon_check_owed && !volume_has_work(volume)) {
		volume->daemon_check_owed = false;
		if (may_have_died(watch, volume) || watch->connections < 0)
			pass_probe_suspect(watch->node, volume);
	}
}

struct daemon_watch *daemon_watch_new(struct node *node, struct children *children)
{
	struct daemon_watch *watch = malloc(sizeof *watch);

	if (!watch)
		return NULL;
	*watch = (struct daemon_watch){ .node = node,
					.timer = evtimer_new(node->base, on_timer, watch),
					.repeat_ms = INT64_MAX,
					.connections = -1,
					.closes_fd = -1,
					.keepers_fd = -1 };
	if (!watch->timer) {
		free(watch);
		return NULL;
	}
	children_watch_orphans(children, &watch->orphans, on_orphan_exit, watch);
	return watch;
}

void daemon_watch_free(struct daemon_watch *watch)
{
	if (!watch)
		return;
	children_unwatch(&watch->orphans);
	event_release(&watch->timer);
	event_release(&watch->closed);
	fd_close(&watch->connections);
	fd_close(&watch->closes_fd);
	event_release(&watch->keeper_news);
	fd_close(&watch->keepers_fd);
	free(watch);
}
