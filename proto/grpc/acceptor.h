/* acceptor.h: accepts connections on a listening socket. While that fails, as it does without free
 * descriptors, it warns and tries again at intervals. */
#pragma once

#include <event2/listener.h>
#include <stdbool.h>
#include <sys/queue.h>

/* A connection that has been quiet for less may be about to bring its first request. */
enum {
	ACCEPTOR_IDLE_MS = 1000
};

/* Lives in its owner, zeroed but for the first fields. Those are unused under evhttp. */
struct acceptor {
	/* Takes `fd`, which is non-blocking and close-on-exec. */
	void (*on_accept)(int fd, void *arg);
	bool (*is_full)(void *arg);   /* while true, new connections wait; may be NULL */
	bool (*close_one)(void *arg); /* to make room; false if none is idle; may be NULL */
	void *arg;

	struct evconnlistener *accepting; /* evhttp_bind_listener() may take it over */
	LIST_ENTRY(acceptor) entry;
	struct event *retry;
	int waiting_fd;
};

/* Takes `fd`, even when it fails, which means that memory has run out. Stop it even then. */
int acceptor_start(struct acceptor *acceptor, struct event_base *base, int fd);
/* Accepts no more until the event loop has turned. */
void acceptor_yield(struct acceptor *acceptor);
/* Closes the socket. Harmless on an acceptor that has stopped or never started. */
void acceptor_stop(struct acceptor *acceptor);
