/* The ways to answer a server's call. */
#include <stdarg.h>
#include <stdio.h>

#include "proto/grpc/limits.h"
#include "proto/grpc/message.h"
#include "proto/grpc/serving.h"

#define AUTO_METADATA __attribute__((cleanup(grpc_metadata_free)))

void call_conclude(struct grpc_call *call, enum grpc_code code)
{
	if (call->answered)
		return;
	call->answered = true;
	call->code = code;
	exchange_free(call->relay);
	call->relay = NULL;
}

/* A failure to add is noticed when the metadata is sent. */
static void add_content_type(struct grpc_metadata *metadata)
{
	grpc_metadata_add(metadata, "content-type", "application/grpc");
}

static void add_status(struct grpc_metadata *metadata, enum grpc_code code, const char *text)
{
	char value[GRPC_TEXT_LIMIT];

	snprintf(value, sizeof value, "%d", code);
	grpc_metadata_add(metadata, "grpc-status", value);
	grpc_text_encode(value, sizeof value, text);
	if (*value)
		grpc_metadata_add(metadata, "grpc-message", value);
}

void call_send_http(struct grpc_call *call, const char *http_status, enum grpc_code code,
		    const char *text)
{
	struct stream *stream = &call->stream;
	AUTO_METADATA struct grpc_metadata trailers = { 0 };

	if (call->answered)
		return;
	if (!stream->responded)
		add_content_type(&trailers);
	add_status(&trailers, code, text);
	if (stream->responded)
		stream_finish(stream, &trailers);
	else
		stream_respond(stream, http_status, &trailers, true);
	call_conclude(call, code);
}

void call_send_status(struct grpc_call *call, enum grpc_code code, const char *text)
{
	call_send_http(call, "200", code, text);
}

void grpc_call_fail(struct grpc_call *call, enum grpc_code code, const char *fmt, ...)
{
	char text[GRPC_TEXT_LIMIT];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof text, fmt, args);
	va_end(args);
	call_disown(call);
	call_send_status(call, code, text);
}

void grpc_call_fail_err(struct grpc_call *call, const struct err *e)
{
	grpc_call_fail(call, grpc_code_of_err(e->kind), "%s", e->msg);
}

static void send_reply(struct grpc_call *call, const struct grpc_reply *reply,
		       struct wire_span message)
{
	struct stream *stream = &call->stream;

	if (reply->has_message && message_frame(stream->out, message) < 0) {
		call_send_status(call, GRPC_UNAVAILABLE, "out of memory");
		return;
	}
	if (reply->trailers_only) {
		stream_respond(stream, "200", &reply->trailers, true);
	} else {
		stream_respond(stream, "200", &reply->headers, false);
		stream_finish(stream, &reply->trailers);
	}
	call_conclude(call, reply->code);
}

void grpc_call_reply_with(struct grpc_call *call, const struct grpc_reply *reply,
			  struct wire_span message)
{
	if (!call_disown(call))
		return;
	if (reply->from_peer)
		send_reply(call, reply, message);
	else
		call_send_status(call, reply->code, reply->text);
}

void grpc_call_reply(struct grpc_call *call, const struct grpc_reply *reply)
{
	grpc_call_reply_with(call, reply, wire_buffer_span(&reply->message));
}

void grpc_call_respond(struct grpc_call *call, struct wire_span message)
{
	struct grpc_reply reply = { .code = GRPC_OK, .has_message = true };

	if (!call_disown(call))
		return;
	add_content_type(&reply.headers);
	add_status(&reply.trailers, GRPC_OK, "");
	send_reply(call, &reply, message);
	grpc_metadata_free(&reply.headers);
	grpc_metadata_free(&reply.trailers);
}
