#include "proto/grpc/listener.h"

#include <string.h>

#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "proto/grpc/events.h"

enum {
	RETRY_MS = 100
};

/* evhttp replaces the argument of the callbacks with its own, so on_error() looks here. */
static LIST_HEAD(, listener) listeners;

/* The socket stays readable, so watching it now would spin the loop. */
static void retry_later(struct listener *listener, int cause)
{
	log_warn("cannot accept a connection: %s", strerror(cause));
	if (timer_start(listener->retry, RETRY_MS) == 0)
		evconnlistener_disable(listener->accepting);
}

static bool make_room(struct listener *listener)
{
	return listener->close_one && listener->close_one(listener->arg);
}

static void on_connection(struct evconnlistener *accepting, evutil_socket_t fd,
			  struct sockaddr *address, int size, void *arg)
{
	(void)accepting, (void)address, (void)size;
	struct listener *listener = arg;

	if (listener->is_full && listener->is_full(listener->arg) && !make_room(listener)) {
		fd_close(&listener->waiting_fd);
		listener->waiting_fd = fd;
		retry_later(listener, EMFILE);
		return;
	}
	listener->on_accept(fd, listener->arg);
}

static void on_error(struct evconnlistener *accepting, void *arg)
{
	(void)arg;
	struct listener *listener;
	int cause = errno;

	LIST_FOREACH(listener, &listeners, entry)
		if (listener->accepting == accepting && (cause != EMFILE || !make_room(listener)))
			retry_later(listener, cause);
}

static void on_retry(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct listener *listener = arg;

	if (evconnlistener_enable(listener->accepting) < 0)
		retry_later(listener, errno);
	else if (listener->waiting_fd >= 0)
		on_connection(NULL, fd_take(&listener->waiting_fd), NULL, 0, listener);
}

int listener_start(struct listener *listener, struct event_base *base, int fd)
{
	listener->waiting_fd = -1;
	listener->retry = evtimer_new(base, on_retry, listener);
	if (listener->retry) {
		LIST_INSERT_HEAD(&listeners, listener, entry);
		listener->accepting =
			evconnlistener_new(base, on_connection, listener,
					   LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
	}
	if (!listener->accepting) {
		fd_close(&fd);
		return -1;
	}
	evconnlistener_set_error_cb(listener->accepting, on_error);
	return 0;
}

void listener_stop(struct listener *listener)
{
	if (!listener->retry)
		return;
	LIST_REMOVE(listener, entry);
	event_release(&listener->retry);
	fd_close(&listener->waiting_fd);
	if (listener->accepting)
		evconnlistener_free(listener->accepting);
}
