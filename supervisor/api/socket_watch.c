#include "supervisor/api/socket_watch.h"

#include <sys/inotify.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "proto/grpc/events.h"

struct socket_watch {
	int fd;
	struct event *readable;
	void (*changed)(void *arg);
	void *arg;
};

static void on_readable(evutil_socket_t fd, short what, void *arg)
{
	(void)what;
	struct socket_watch *watch = arg;
	char events[4096];

	if (read(fd, events, sizeof events) > 0)
		watch->changed(watch->arg);
}

struct socket_watch *socket_watch_new(struct event_base *base, const char *dir,
				      void (*changed)(void *arg), void *arg, struct err *e)
{
	struct socket_watch *watch = err_calloc(sizeof *watch, e);

	if (!watch)
		return NULL;
	*watch = (struct socket_watch){ .fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
					.changed = changed,
					.arg = arg };
	if (watch->fd >= 0 &&
	    inotify_add_watch(watch->fd, dir, IN_DELETE | IN_MOVE | IN_MOVE_SELF) >= 0)
		watch->readable =
			event_new(base, watch->fd, EV_READ | EV_PERSIST, on_readable, watch);
	if (!watch->readable || event_add(watch->readable, NULL) < 0) {
		(void)err_sys(e, "cannot watch '%s'", dir);
		socket_watch_free(watch);
		return NULL;
	}
	return watch;
}

void socket_watch_free(struct socket_watch *watch)
{
	if (!watch)
		return;
	event_release(&watch->readable);
	fd_close(&watch->fd);
	free(watch);
}
