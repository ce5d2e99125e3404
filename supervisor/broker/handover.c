#include "supervisor/broker/handover.h"

#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "nsutil/path.h"
#include "proto/grpc/socket.h"

enum {
	PATIENCE_S = 60
};

struct visitor {
	LIST_ENTRY(visitor) entry;
	struct broker *broker;
	int fd;
	struct event *readable;
};

struct handover {
	struct broker *broker;
	int fd;
	struct event *acceptable;
	LIST_HEAD(, visitor) visitors;
	char path[PATH_MAX];
};

int handover_path(char out[PATH_MAX], const char *state_dir, struct err *e)
{
	char path[PATH_MAX];

	snprintf(path, sizeof path, "%s/seccomp.sock", state_dir);
	return path_resolve(out, path, e);
}

static void visitor_free(struct visitor *visitor)
{
	LIST_REMOVE(visitor, entry);
	if (visitor->readable)
		event_free(visitor->readable);
	fd_close(&visitor->fd);
	free(visitor);
}

/* The descriptor comes with the container's state, which says nothing new. That is read to its end
 * all the same, or the runtime's write could fail. */
static void on_readable(evutil_socket_t fd, short what, void *arg)
{
	struct visitor *visitor = arg;
	char state[4096];
	int listener = -1;
	ssize_t size = what & EV_READ ? fd_receive(fd, state, sizeof state, &listener) : 0;

	if (size == 0 || (size < 0 && errno != EAGAIN)) {
		visitor_free(visitor);
	} else if (listener >= 0) {
		log_info("the runtime has handed the container's mounts to the broker");
		broker_take_foreign_listener(visitor->broker, listener);
	}
}

static void on_acceptable(evutil_socket_t fd, short what, void *arg)
{
	(void)what;
	struct handover *handover = arg;
	AUTO_FD int connection = accept4(fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	struct visitor *visitor = connection < 0 ? NULL : calloc(1, sizeof *visitor);

	if (!visitor)
		return;
	LIST_INSERT_HEAD(&handover->visitors, visitor, entry);
	visitor->broker = handover->broker;
	visitor->fd = fd_take(&connection);
	visitor->readable = event_new(event_get_base(handover->acceptable), visitor->fd,
				      EV_READ | EV_PERSIST, on_readable, visitor);
	if (!visitor->readable ||
	    event_add(visitor->readable, &(struct timeval){ .tv_sec = PATIENCE_S }) < 0)
		visitor_free(visitor);
}

struct handover *handover_new(struct event_base *base, struct broker *broker, const char *state_dir,
			      struct err *e)
{
	struct handover *handover = calloc(1, sizeof *handover);

	if (!handover) {
		(void)err_nomem(e);
		return NULL;
	}
	handover->broker = broker;
	handover->fd = handover_path(handover->path, state_dir, e) < 0
			       ? -1
			       : grpc_socket_listen(handover->path, 0600, e);
	if (handover->fd >= 0) {
		handover->acceptable = event_new(base, handover->fd, EV_READ | EV_PERSIST,
						 on_acceptable, handover);
		if (handover->acceptable && event_add(handover->acceptable, NULL) == 0)
			return handover;
		(void)err_nomem(e);
	}
	handover_free(handover);
	return NULL;
}

void handover_free(struct handover *handover)
{
	if (!handover)
		return;
	for (struct visitor *visitor = LIST_FIRST(&handover->visitors), *next; visitor;
	     visitor = next) {
		next = LIST_NEXT(visitor, entry);
		visitor_free(visitor);
	}
	if (handover->acceptable)
		event_free(handover->acceptable);
	if (handover->fd >= 0)
		unlink(handover->path);
	fd_close(&handover->fd);
	free(handover);
}
