/* connection.h: an HTTP/2 session on a socket, of either side. Internal.
 *
 * It reads once each time the socket is ready, and gathers all that one turn of the event loop
 * produces into one write. */
#pragma once

#include <nghttp2/nghttp2.h>
#include <sys/socket.h>

#include "proto/grpc/stream.h"

struct connection_hooks {
	/* Servers only: an idle stream for a new request, or NULL to refuse it. */
	struct stream *(*on_stream)(struct connection *connection, void *owner);
	/* After each turn of reading and writing. May close the connection. */
	void (*on_change)(struct connection *connection, void *owner);
	/* Just before it is freed, for whatever reason. */
	void (*on_close)(struct connection *connection, void *owner);
};

struct connection {
	const struct connection_hooks *hooks;
	void *owner;
	TAILQ_ENTRY(connection) link; /* the owner's */
	bool is_server;
	struct ucred peer; /* servers only */

	int fd;
	struct event *readable, *writable, *flush;
	struct evbuffer *out;
	uint64_t written;
	bool blocked; /* waiting for `writable` */
	bool broken;  /* nothing more can be written */
	int64_t last_read_ms;

	nghttp2_session *session;
	bool got_settings;
	TAILQ_HEAD(, stream) streams;
	size_t stream_count;
};

TAILQ_HEAD(connection_list, connection);

/* Makes libevent wipe what it frees. Call it before the first buffer is filled. */
void connection_wipe_buffers(void);

/* Takes `fd`, even when it fails. A server is one with hooks->on_stream. */
struct connection *connection_new(struct event_base *base, int fd,
				  const struct connection_hooks *hooks, void *owner);
/* Its open streams are lost. A server first writes what it can without waiting, and GOAWAY. */
void connection_close(struct connection *connection);
/* Gives up on writing. The connection closes when it has read what has already arrived. */
void connection_break(struct connection *connection);
void connection_flush_soon(struct connection *connection);

/* Makes connection->session and queues its settings. Returns -1 if memory has run out. */
int session_start(struct connection *connection);
