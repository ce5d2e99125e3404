#include "proto/grpc/acceptor.h"

#include <string.h>

#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "proto/grpc/events.h"

enum {
	RETRY_MS = 100
};

/* evhttp replaces the argument of the callbacks with its own, so on_error() looks here. */
static LIST_HEAD(, acceptor) acceptors;

static void pause_for(struct acceptor *acceptor, int64_t pause_ms)
{
	if (timer_start(acceptor->retry, pause_ms) == 0)
		evconnlistener_disable(acceptor->accepting);
}

void acceptor_yield(struct acceptor *acceptor)
{
	pause_for(acceptor, 0);
}

/* The socket stays readable, so watching it now would spin the loop. */
static void retry_later(struct acceptor *acceptor, int cause)
{
	log_warn("cannot accept a connection: %s", strerror(cause));
	pause_for(acceptor, RETRY_MS);
}

static bool make_room(struct acceptor *acceptor)
{
	return acceptor->close_one && acceptor->close_one(acceptor->arg);
}

static void on_connection(struct evconnlistener *accepting, evutil_socket_t fd,
			  struct sockaddr *address, int size, void *arg)
{
	(void)accepting, (void)address, (void)size;
	struct acceptor *acceptor = arg;

	if (acceptor->is_full && acceptor->is_full(acceptor->arg) && !make_room(acceptor)) {
		fd_close(&acceptor->waiting_fd);
		acceptor->waiting_fd = fd;
		retry_later(acceptor, EMFILE);
		return;
	}
	acceptor->on_accept(fd, acceptor->arg);
}

static void on_error(struct evconnlistener *accepting, void *arg)
{
	(void)arg;
	struct acceptor *acceptor;
	int cause = errno;

	LIST_FOREACH(acceptor, &acceptors, entry)
		if (acceptor->accepting == accepting && (cause != EMFILE || !make_room(acceptor)))
			retry_later(acceptor, cause);
}

static void on_retry(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct acceptor *acceptor = arg;

	if (evconnlistener_enable(acceptor->accepting) < 0)
		retry_later(acceptor, errno);
	else if (acceptor->waiting_fd >= 0)
		on_connection(NULL, fd_take(&acceptor->waiting_fd), NULL, 0, acceptor);
}

int acceptor_start(struct acceptor *acceptor, struct event_base *base, int fd)
{
	acceptor->waiting_fd = -1;
	acceptor->retry = evtimer_new(base, on_retry, acceptor);
	if (acceptor->retry) {
		LIST_INSERT_HEAD(&acceptors, acceptor, entry);
		acceptor->accepting =
			evconnlistener_new(base, on_connection, acceptor,
					   LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
	}
	if (!acceptor->accepting) {
		fd_close(&fd);
		return -1;
	}
	evconnlistener_set_error_cb(acceptor->accepting, on_error);
	return 0;
}

void acceptor_stop(struct acceptor *acceptor)
{
	if (!acceptor->retry)
		return;
	LIST_REMOVE(acceptor, entry);
	event_release(&acceptor->retry);
	fd_close(&acceptor->waiting_fd);
	if (acceptor->accepting)
		evconnlistener_free(acceptor->accepting);
}
