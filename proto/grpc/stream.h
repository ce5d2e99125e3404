/* stream.h: one HTTP/2 stream, of either side. Internal.
 *
 * A stream is passive. What arrives is noted in its fields and its owner's `wake` event is made
 * active; what is sent is queued until the connection next writes. So no code outside ever runs
 * inside nghttp2, and none can pull a session from under it. On a stream that is not open, sending
 * does nothing. A failure to send resets the stream. */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>
#include <sys/queue.h>

#include "proto/grpc/events.h"
#include "proto/grpc/metadata.h"

struct connection;

enum stream_state {
	STREAM_IDLE,
	STREAM_OPEN,
	STREAM_CLOSED, /* by both ends, or by a reset with `reset_code` */
	STREAM_LOST    /* with its connection */
};

enum stream_fault {
	STREAM_SOUND,
	STREAM_MALFORMED,
	STREAM_OVERSIZED, /* beyond GRPC_METADATA_LIMIT */
	STREAM_NO_MEMORY
};

struct stream {
	struct event *wake;
	enum stream_state state;
	enum stream_fault fault;
	uint32_t reset_code;

	struct connection *connection; /* while open */
	TAILQ_ENTRY(stream) link;
	int32_t id;

	/* Received. A response of one block has it in `trailers`. */
	struct grpc_metadata pseudo_headers, headers, trailers;
	struct evbuffer *in;
	size_t block_size;
	size_t uncredited;
	bool got_headers, got_end, trailers_only;

	/* To send. */
	struct evbuffer *out;
	struct grpc_metadata out_trailers;
	bool responded, finished;
	uint64_t first_byte; /* where a request begins in the connection's output; 0 until known */
	bool written;        /* whether any of it has left; known once the stream is not open */
};

/* Returns -1 if memory has run out. Either way, stream_release() may follow. */
int stream_init(struct stream *stream, struct event *wake);
/* Cancels the stream if it is open, and wipes what it holds. */
void stream_release(struct stream *stream);
/* Ends an open stream at once with an HTTP/2 error code. */
void stream_reset(struct stream *stream, uint32_t code);

/* Opens an idle stream. `metadata` has no pseudo-headers, and `timeout` may be NULL. */
int stream_request(struct stream *stream, struct connection *connection, const char *method,
		   const char *timeout, const struct grpc_metadata *metadata);
/* Sends response headers; if `last`, they are the whole response. */
void stream_respond(struct stream *stream, const char *http_status,
		    const struct grpc_metadata *metadata, bool last);
/* Moves `size` bytes from `source` to `out`, to be sent. Returns -1 if memory has run out. */
int stream_write(struct stream *stream, struct evbuffer *source, size_t size);
/* Ends this side after `out`: a response with `trailers`, a request with NULL. */
void stream_finish(struct stream *stream, const struct grpc_metadata *trailers);
/* Lets the peer send as much again as it has so far. */
void stream_credit(struct stream *stream);

/* The bytes that the stream holds. */
size_t stream_buffered(const struct stream *stream);

/* For the connection. */
void stream_attach(struct stream *stream, struct connection *connection, int32_t id);
void stream_detach(struct stream *stream, enum stream_state state, uint32_t reset_code);
/* Moves `size` bytes of `out` to the connection's output. */
int stream_emit(struct stream *stream, size_t size);
