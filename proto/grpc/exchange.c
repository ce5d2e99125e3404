#include "proto/grpc/exchange.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "proto/grpc/deadline.h"
#include "proto/grpc/limits.h"

enum {
	ATTEMPT_LIMIT = 4,
	/* The peer's clock for the same deadline may run out this much sooner. */
	DEADLINE_SLACK_MS = 2
};

static int add_default(struct grpc_metadata *metadata, const char *name, const char *value)
{
	return grpc_metadata_get(metadata, name) ? 0 : grpc_metadata_add(metadata, name, value);
}

struct exchange *exchange_new(struct grpc_channel *channel, struct event *wake, const char *method,
			      struct grpc_metadata *metadata, int64_t deadline, size_t replay_limit)
{
	size_t method_size = strlen(method) + 1;
	struct exchange *exchange = malloc(sizeof *exchange + method_size);

	if (!exchange)
		return NULL;
	*exchange = (struct exchange){ .metadata = metadata,
				       .deadline = deadline,
				       .replay_limit = replay_limit };
	memcpy(exchange->method, method, method_size);
	slot_request(&exchange->slot, channel, wake);
	if (stream_init(&exchange->stream, wake) < 0 ||
	    add_default(metadata, "content-type", "application/grpc") < 0 ||
	    add_default(metadata, "te", "trailers") < 0) {
		exchange_free(exchange);
		return NULL;
	}
	return exchange;
}

static void drop_replay(struct exchange *exchange)
{
	wire_buffer_free(&exchange->replay);
	exchange->replay.failed = true;
}

void exchange_free(struct exchange *exchange)
{
	if (!exchange)
		return;
	stream_release(&exchange->stream);
	slot_release(&exchange->slot);
	drop_replay(exchange);
	free(exchange->failure);
	free(exchange);
}

static bool may_have_been_processed(const struct stream *stream)
{
	return stream->got_headers ||
	       (stream->written && stream->reset_code != NGHTTP2_REFUSED_STREAM);
}

static void conclude(struct exchange *exchange, enum grpc_code code, bool from_peer)
{
	stream_reset(&exchange->stream, NGHTTP2_CANCEL);
	slot_release(&exchange->slot);
	exchange->done = true;
	exchange->code = code;
	exchange->from_peer = from_peer;
	exchange->reached_peer = may_have_been_processed(&exchange->stream);
}

void exchange_fail(struct exchange *exchange, enum grpc_code code, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	free(exchange->failure);
	if (vasprintf(&exchange->failure, fmt, args) < 0)
		exchange->failure = NULL;
	va_end(args);
	conclude(exchange, code, false);
}

static void keep_for_replay(struct exchange *exchange, struct evbuffer *body, size_t size)
{
	struct wire_buffer *replay = &exchange->replay;

	if (replay->failed || !size)
		return;

	const uint8_t *bytes =
		size <= exchange->replay_limit - replay->size ? evbuffer_pullup(body, -1) : NULL;
	if (bytes)
		wire_append(replay, bytes, size);
	if (!bytes || replay->failed)
		drop_replay(exchange);
}

void exchange_write(struct exchange *exchange, struct evbuffer *body, bool last)
{
	size_t size = evbuffer_get_length(body);

	keep_for_replay(exchange, body, size);
	if (stream_write(&exchange->stream, body, size) < 0)
		exchange_fail(exchange, GRPC_UNAVAILABLE, "out of memory");
	else if (last)
		stream_finish(&exchange->stream, NULL);
}

static void open_stream(struct exchange *exchange)
{
	int64_t remaining = deadline_remaining(exchange->deadline);
	char timeout[GRPC_TIMEOUT_SIZE];
	struct connection *connection;
	struct err e;

	if (slot_connection(&exchange->slot, &connection, &e) < 0) {
		exchange_fail(exchange, GRPC_UNAVAILABLE, "%s", e.msg);
		return;
	}
	if (!connection)
		return;

	exchange->attempts++;
	grpc_timeout_format(timeout, remaining);
	if (stream_request(&exchange->stream, connection, exchange->method,
			   remaining == GRPC_NO_TIMEOUT ? NULL : timeout, exchange->metadata) < 0)
		exchange_fail(exchange, GRPC_UNAVAILABLE, "out of memory");
}

/* Makes the stream idle again, with the whole request to send, if that is safe. */
static bool rewind_stream(struct exchange *exchange)
{
	struct stream *stream = &exchange->stream;
	const struct wire_buffer *replay = &exchange->replay;
	struct stream fresh;

	if (may_have_been_processed(stream) || replay->failed ||
	    exchange->attempts >= ATTEMPT_LIMIT)
		return false;
	if (stream_init(&fresh, stream->wake) < 0 ||
	    (replay->size && evbuffer_add(fresh.out, replay->data, replay->size) < 0)) {
		stream_release(&fresh);
		return false;
	}
	fresh.finished = stream->finished;
	stream_release(stream);
	*stream = fresh;
	return true;
}

/* Whatever leaves the outcome unknown is UNAVAILABLE: kubelet takes INTERNAL to mean that nothing
 * was mounted. */
static void fail_unanswered(struct exchange *exchange)
{
	uint32_t reset = exchange->stream.reset_code;
	int64_t remaining = deadline_remaining(exchange->deadline);
	enum grpc_code code = GRPC_UNAVAILABLE;

	if (exchange->stream.state == STREAM_LOST) {
		exchange_fail(exchange, code, "the connection was lost before the server answered");
		return;
	}
	if (reset == NGHTTP2_ENHANCE_YOUR_CALM)
		code = GRPC_RESOURCE_EXHAUSTED;
	if (reset == NGHTTP2_CANCEL)
		code = remaining >= 0 && remaining <= DEADLINE_SLACK_MS ? GRPC_DEADLINE_EXCEEDED
									: GRPC_CANCELLED;
	exchange_fail(exchange, code, "the server reset the stream with %s",
		      nghttp2_http2_strerror(reset));
}

static void check_response(struct exchange *exchange)
{
	const struct stream *stream = &exchange->stream;
	const char *http_status = grpc_metadata_get(&stream->pseudo_headers, ":status");
	const char *status = grpc_metadata_get(&stream->trailers, "grpc-status");

	drop_replay(exchange);
	exchange->responding |= !stream->trailers_only && !stream->fault && http_status &&
				!strcmp(http_status, "200");
	if (stream->fault == STREAM_NO_MEMORY)
		exchange_fail(exchange, GRPC_UNAVAILABLE, "out of memory");
	else if (stream->fault == STREAM_OVERSIZED)
		exchange_fail(exchange, GRPC_RESOURCE_EXHAUSTED,
			      "the server's metadata is larger than the limit of %d bytes",
			      GRPC_METADATA_LIMIT);
	else if (stream->fault || !http_status)
		exchange_fail(exchange, GRPC_UNAVAILABLE,
			      "the server's answer is not valid HTTP/2");
	else if (stream->got_end && status && (exchange->responding || stream->trailers_only))
		conclude(exchange, grpc_code_parse(status), true);
	else if (strcmp(http_status, "200") != 0)
		exchange_fail(exchange,
			      strcmp(http_status, "404") ? GRPC_UNAVAILABLE : GRPC_UNIMPLEMENTED,
			      "the server answered with HTTP status %.8s", http_status);
	else if (stream->got_end)
		exchange_fail(exchange, GRPC_UNAVAILABLE, "the server's answer has no grpc-status");
}

void exchange_advance(struct exchange *exchange)
{
	struct stream *stream = &exchange->stream;

	if (!exchange->done && stream->got_headers)
		check_response(exchange);
	if (exchange->done || stream->state == STREAM_OPEN)
		return;
	if (stream->state == STREAM_IDLE || rewind_stream(exchange))
		open_stream(exchange);
	else
		fail_unanswered(exchange);
}

size_t exchange_buffered(const struct exchange *exchange)
{
	return stream_buffered(&exchange->stream) + exchange->replay.size;
}
