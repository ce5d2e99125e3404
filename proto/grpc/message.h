/* message.h: the framing of messages within a stream: a flag, a length, the bytes. Internal. */
#pragma once

#include <event2/buffer.h>

#include "proto/grpc/status.h"
#include "proto/wire.h"

/* Appends a framed message. Returns -1 if memory has run out. */
int message_frame(struct evbuffer *body, struct wire_span message);

/* The size, with its prefix, of the first message of `body`; 0 until the prefix is there. */
uint64_t message_framed_size(struct evbuffer *body);

/* The next two return GRPC_OK, or the code to refuse the body with and the reason in *e. */

/* Whether `body` can still become exactly one message of at most `limit` bytes. */
enum grpc_code message_check(struct evbuffer *body, size_t limit, struct err *e);

/* The one message of a complete body. It lies in `body` or, if it was compressed with `encoding`
 * (the grpc-encoding header, or NULL), in `inflated`. */
enum grpc_code message_open(struct evbuffer *body, const char *encoding, size_t limit,
			    struct wire_buffer *inflated, struct wire_span *message, struct err *e);
