/* The unary calls of channel.h, and the replies that they make. */
#include <string.h>

#include "nsutil/secret.h"
#include "proto/grpc/deadline.h"
#include "proto/grpc/exchange.h"
#include "proto/grpc/message.h"

struct grpc_invocation {
	struct event *wake;
	struct exchange *exchange;
	struct grpc_metadata metadata;
	size_t message_limit;
	struct grpc_reply *reply; /* allocated first, so that there is always one to give */
	grpc_reply_fn *on_reply;
	void *arg;
};

static const char no_text[] = "";

void grpc_reply_free(struct grpc_reply *reply)
{
	if (!reply)
		return;
	if (reply->text != no_text)
		secret_free((char *)reply->text);
	wire_buffer_free(&reply->message);
	grpc_metadata_free(&reply->headers);
	grpc_metadata_free(&reply->trailers);
	free(reply);
}

void grpc_invocation_cancel(struct grpc_invocation *invocation)
{
	if (!invocation)
		return;
	exchange_free(invocation->exchange);
	grpc_metadata_free(&invocation->metadata);
	event_release(&invocation->wake);
	grpc_reply_free(invocation->reply);
	free(invocation);
}

void grpc_invocation_abort(struct grpc_invocation *invocation, const char *why)
{
	exchange_fail(invocation->exchange, GRPC_CANCELLED, "%s", why);
	wake_up(invocation->wake);
}

static void refuse_response(struct exchange *exchange, enum grpc_code code, const struct err *e)
{
	exchange_fail(exchange, code == GRPC_RESOURCE_EXHAUSTED ? code : GRPC_UNAVAILABLE,
		      "cannot read the server's answer: %s", e->msg);
}

static void take_message(struct grpc_invocation *invocation)
{
	struct exchange *exchange = invocation->exchange;
	struct grpc_reply *reply = invocation->reply;
	const char *encoding = grpc_metadata_get(&exchange->stream.headers, "grpc-encoding");
	AUTO_WIRE struct wire_buffer inflated = { 0 };
	struct wire_span message;
	struct err e;
	enum grpc_code code = message_open(exchange->stream.in, encoding, invocation->message_limit,
					   &inflated, &message, &e);

	if (code == GRPC_OK) {
		wire_append(&reply->message, message.data, message.size);
		reply->has_message = !reply->message.failed;
		if (reply->message.failed)
			exchange_fail(exchange, GRPC_UNAVAILABLE, "out of memory");
	} else if (exchange->code == GRPC_OK) {
		refuse_response(exchange, code, &e);
	}
}

static void move_metadata(struct grpc_metadata *to, struct grpc_metadata *from)
{
	*to = *from;
	*from = (struct grpc_metadata){ 0 };
}

static void fill_reply(struct grpc_invocation *invocation)
{
	struct exchange *exchange = invocation->exchange;
	struct grpc_reply *reply = invocation->reply;
	const char *text = exchange->failure;

	if (exchange->from_peer)
		take_message(invocation);
	reply->code = exchange->code;
	reply->from_peer = exchange->from_peer;
	reply->reached_peer = exchange->reached_peer;
	reply->trailers_only = !reply->from_peer || exchange->stream.trailers_only;
	if (reply->from_peer) {
		move_metadata(&reply->headers, &exchange->stream.headers);
		move_metadata(&reply->trailers, &exchange->stream.trailers);
		text = grpc_metadata_get(&reply->trailers, "grpc-message");
	}

	char *copy = text ? strdup(text) : NULL;
	if (copy && reply->from_peer)
		grpc_text_decode(copy);
	reply->text = copy ? copy : no_text;
}

static void collect(struct grpc_invocation *invocation)
{
	struct exchange *exchange = invocation->exchange;
	struct err e;
	enum grpc_code code = message_check(exchange->stream.in, invocation->message_limit, &e);

	if (code == GRPC_OK)
		stream_credit(&exchange->stream);
	else
		refuse_response(exchange, code, &e);
}

static void step(evutil_socket_t unused_fd, short unused_what, void *arg)
{
	struct grpc_invocation *invocation = arg;
	struct exchange *exchange = invocation->exchange;

	(void)unused_fd;
	(void)unused_what;
	/* An answer that has arrived counts, however late it is. */
	if (deadline_watch(exchange->deadline, invocation->wake) && !exchange->stream.got_end)
		exchange_fail(exchange, GRPC_DEADLINE_EXCEEDED,
			      "the server did not answer in time");
	exchange_advance(exchange);
	if (!exchange->done)
		collect(invocation);
	if (!exchange->done)
		return;

	fill_reply(invocation);

	struct grpc_invocation ended = *invocation;
	invocation->reply = NULL;
	grpc_invocation_cancel(invocation);
	ended.on_reply(ended.reply, ended.arg);
}

static int start(struct grpc_invocation *invocation, struct wire_span message)
{
	struct evbuffer *body = evbuffer_new();

	if (!body)
		return -1;

	int result = message_frame(body, message);
	/* The metadata may be that of a caller who compressed the message. */
	grpc_metadata_remove(&invocation->metadata, "grpc-encoding");
	exchange_write(invocation->exchange, body, true);
	evbuffer_free(body);
	wake_up(invocation->wake);
	return result;
}

struct grpc_invocation *grpc_invoke(struct grpc_channel *channel, const char *method,
				    const struct grpc_metadata *metadata, struct wire_span message,
				    int64_t timeout_ms, grpc_reply_fn *on_reply, void *arg)
{
	struct grpc_invocation *invocation = malloc(sizeof *invocation);

	if (!invocation)
		return NULL;
	*invocation = (struct grpc_invocation){
		.wake = event_new(channel->base, -1, 0, step, invocation),
		.message_limit = channel->message_limit,
		.reply = calloc(1, sizeof *invocation->reply),
		.on_reply = on_reply,
		.arg = arg,
	};
	if (invocation->wake && invocation->reply &&
	    (!metadata || grpc_metadata_copy(&invocation->metadata, metadata) == 0))
		invocation->exchange =
			exchange_new(channel, invocation->wake, method, &invocation->metadata,
				     deadline_after(timeout_ms), SIZE_MAX);
	if (!invocation->exchange || start(invocation, message) < 0) {
		grpc_invocation_cancel(invocation);
		return NULL;
	}
	return invocation;
}
