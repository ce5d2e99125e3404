/* exchange.h: the client side of one call, from finding a connection to the status. Internal.
 *
 * Passive like its stream: the owner calls exchange_advance() whenever `wake` runs, takes the
 * response from `stream`, and watches the deadline. */
#pragma once

#include "proto/grpc/channel_slot.h"

struct exchange {
	struct channel_slot slot;
	struct stream stream;

	const struct grpc_metadata *metadata;
	int64_t deadline;
	/* The request so far, for as long as it could be sent again; then it has `failed`. */
	struct wire_buffer replay;
	size_t replay_limit;
	unsigned attempts;

	bool responding; /* sound headers have come, and they are not the whole response */
	bool done;
	enum grpc_code code;
	bool from_peer; /* the status is in stream.trailers */
	char *failure;  /* or else it has this message, memory permitting */
	bool reached_peer;

	char method[];
};

/* Borrows `metadata`, and adds the headers that gRPC demands. Nothing is sent before
 * exchange_advance(). NULL if memory has run out. */
struct exchange *exchange_new(struct grpc_channel *channel, struct event *wake, const char *method,
			      struct grpc_metadata *metadata, int64_t deadline,
			      size_t replay_limit);
/* Cancels the call if it is under way. Takes NULL. */
void exchange_free(struct exchange *exchange);

/* Moves all of `body` to the request, which ends there if `last`. */
void exchange_write(struct exchange *exchange, struct evbuffer *body, bool last);
void exchange_advance(struct exchange *exchange);
/* Cancels the call, and gives it a status made here. */
void exchange_fail(struct exchange *exchange, enum grpc_code code, const char *fmt, ...)
	PRINTF_LIKE(3, 4);

/* The bytes that the exchange holds. */
size_t exchange_buffered(const struct exchange *exchange);
