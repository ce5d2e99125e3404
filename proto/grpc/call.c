/* The life of a server's call: admission, holding, reading, and its end. */
#include "proto/grpc/call.h"

#include <string.h>

#include "proto/grpc/deadline.h"
#include "proto/grpc/limits.h"
#include "proto/grpc/message.h"
#include "proto/grpc/serving.h"

static int64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

const char *grpc_call_method(const struct grpc_call *call)
{
	return grpc_metadata_get(&call->stream.pseudo_headers, ":path");
}

const struct grpc_metadata *grpc_call_metadata(const struct grpc_call *call)
{
	return &call->stream.headers;
}

int64_t grpc_call_remaining_ms(const struct grpc_call *call)
{
	return deadline_remaining(call->deadline);
}

struct ucred grpc_call_peer(const struct grpc_call *call)
{
	return call->peer;
}

void grpc_call_watch(struct grpc_call *call, grpc_gone_fn *on_gone, void *arg)
{
	call->on_gone = on_gone;
	call->gone_arg = arg;
}

void grpc_call_read(struct grpc_call *call, grpc_request_fn *on_request, void *arg)
{
	call->on_request = on_request;
	call->request_arg = arg;
	wake_up(call->wake);
}

bool call_disown(struct grpc_call *call)
{
	call->on_gone = NULL;
	call->on_request = NULL;
	wake_up(call->wake);
	return !call->answered;
}

void call_report_gone(struct grpc_call *call)
{
	grpc_gone_fn *on_gone = call->on_gone;

	call_disown(call);
	if (on_gone)
		on_gone(call, call->gone_arg);
}

/* Counts what the call holds, and ends it if it has grown while the server has no room. */
static void account(struct grpc_call *call)
{
	struct grpc_server *server = call->server;
	size_t size = stream_buffered(&call->stream) + call->inflated.size +
		      (call->relay ? exchange_buffered(call->relay) : 0);
	bool grew = size > call->buffered;

	server->buffered += size - call->buffered;
	call->buffered = size;
	if (grew && size > GRPC_SMALL_CALL && server->buffered > GRPC_BUFFERED_LIMIT)
		call_send_status(call, GRPC_UNAVAILABLE,
				 "nssup holds too much data of other calls; try again");
}

static bool is_method(const char *path)
{
	return path && path[0] == '/' && nghttp2_check_path((const uint8_t *)path, strlen(path));
}

static bool is_grpc(const char *content_type)
{
	static const char expected[] = "application/grpc";
	size_t length = sizeof expected - 1;

	return content_type && !strncasecmp(content_type, expected, length) &&
	       strchr("+;", content_type[length]);
}

/* Answers a request that is no gRPC call, or that comes too late. */
static void check_request(struct grpc_call *call)
{
	struct stream *stream = &call->stream;
	const char *verb = grpc_metadata_get(&stream->pseudo_headers, ":method");
	const char *timeout = grpc_metadata_get(&stream->headers, "grpc-timeout");
	int64_t timeout_ms = GRPC_NO_TIMEOUT;

	if (!verb || !is_method(grpc_call_method(call))) {
		stream_reset(stream, NGHTTP2_PROTOCOL_ERROR);
		call_conclude(call, GRPC_INTERNAL);
	} else if (!is_grpc(grpc_metadata_get(&stream->headers, "content-type"))) {
		call_send_http(call, "415", GRPC_INTERNAL,
			       "the content-type is not application/grpc");
	} else if (strcmp(verb, "POST") != 0) {
		call_send_http(call, "405", GRPC_INTERNAL, "the HTTP method is not POST");
	} else if (timeout && !grpc_timeout_parse(timeout, &timeout_ms)) {
		call_send_http(call, "400", GRPC_INTERNAL, "the grpc-timeout is malformed");
	} else if (call->server->draining) {
		call_send_status(call, GRPC_UNAVAILABLE, STOPPING_TEXT);
	}
	call->deadline = deadline_after(timeout_ms);
	grpc_metadata_remove(&stream->headers, "grpc-timeout");
}

static void check_stream(struct grpc_call *call)
{
	struct stream *stream = &call->stream;

	if (stream->state != STREAM_OPEN) {
		call_conclude(call, GRPC_CANCELLED);
	} else if (stream->fault == STREAM_MALFORMED) {
		stream_reset(stream, NGHTTP2_PROTOCOL_ERROR);
		call_conclude(call, GRPC_INTERNAL);
	} else if (stream->fault == STREAM_OVERSIZED) {
		struct err e;

		err_fill(&e, ERR_INVALID, 0, "the metadata is larger than the limit of %d bytes",
			 GRPC_METADATA_LIMIT);
		call_send_status(call, GRPC_RESOURCE_EXHAUSTED, e.msg);
	} else if (stream->fault == STREAM_NO_MEMORY) {
		call_send_status(call, GRPC_UNAVAILABLE, "out of memory");
	}
}

static void check_deadline(struct grpc_call *call)
{
	if (call->stream.state != STREAM_OPEN || !deadline_watch(call->deadline, call->wake))
		return;
	/* A status would wait behind the data that the caller is not reading. */
	if (evbuffer_get_length(call->stream.out))
		stream_reset(&call->stream, NGHTTP2_CANCEL);
	call_send_status(call, GRPC_DEADLINE_EXCEEDED, "the deadline has passed");
}

/* True once the whole request is in *message. */
static bool collect(struct grpc_call *call, struct wire_span *message)
{
	struct stream *stream = &call->stream;
	const char *encoding = grpc_metadata_get(&stream->headers, "grpc-encoding");
	size_t limit = call->server->message_limit;
	enum grpc_code code;
	struct err e;

	wire_buffer_free(&call->inflated);
	if (stream->got_end)
		code = message_open(stream->in, encoding, limit, &call->inflated, message, &e);
	else
		code = message_check(stream->in, limit, &e);
	if (code != GRPC_OK) {
		err_prepend(&e, "cannot read the request");
		call_send_status(call, code, e.msg);
		return false;
	}
	stream_credit(stream);
	return stream->got_end;
}

/* An answered call stays until its stream has closed. */
static void wind_down(struct grpc_call *call)
{
	struct grpc_server *server = call->server;
	struct stream *stream = &call->stream;

	if (call->on_gone) {
		call_report_gone(call);
		return;
	}
	if (stream->state == STREAM_OPEN) {
		evbuffer_drain(stream->in, evbuffer_get_length(stream->in));
		wire_buffer_free(&call->inflated);
		account(call);
		return;
	}

	/* The observer may free the server, and with it the call. */
	AUTO_FREE char *method =
		server->observer && call->admitted ? strdup(grpc_call_method(call)) : NULL;
	enum grpc_code code = call->code;
	int64_t duration_us = now_us() - call->started_us;

	call_free(call);
	if (method)
		server->observer(method, code, duration_us, server->observer_arg);
}

static void step(evutil_socket_t unused_fd, short unused_what, void *arg)
{
	struct grpc_call *call = arg;
	struct wire_span message = { 0 };

	(void)unused_fd;
	(void)unused_what;
	if (!call->answered)
		check_stream(call);
	if (!call->answered && !call->admitted)
		check_request(call);
	check_deadline(call);
	if (call->relay)
		relay_advance(call);

	bool complete = !call->answered && call->on_request && collect(call, &message);
	account(call);

	if (call->answered) {
		wind_down(call);
	} else if (!call->admitted) {
		call->admitted = true;
		call->server->on_call(call, call->server->call_arg);
	} else if (complete) {
		grpc_request_fn *on_request = call->on_request;

		call->on_request = NULL;
		on_request(call, message, call->request_arg);
	}
}

struct grpc_call *call_new(struct grpc_server *server, struct ucred peer)
{
	struct grpc_call *call = malloc(sizeof *call);

	if (!call)
		return NULL;
	*call = (struct grpc_call){
		.server = server,
		.wake = event_new(server->base, -1, 0, step, call),
		.peer = peer,
		.started_us = now_us(),
		.deadline = GRPC_NO_TIMEOUT,
	};
	TAILQ_INSERT_TAIL(&server->calls, call, link);
	server->call_count++;
	if (!call->wake || stream_init(&call->stream, call->wake) < 0) {
		call_free(call);
		return NULL;
	}
	return call;
}

void call_free(struct grpc_call *call)
{
	struct grpc_server *server = call->server;

	exchange_free(call->relay);
	stream_release(&call->stream);
	wire_buffer_free(&call->inflated);
	event_release(&call->wake);
	TAILQ_REMOVE(&server->calls, call, link);
	server->call_count--;
	server->buffered -= call->buffered;
	free(call);
	server_check_drained(server);
}
