/* Streams a server's call through a channel and back. A side gets window credit only when all that
 * it sent before has been passed on, so a slow reader slows the writer and fills no memory. */
#include "proto/grpc/limits.h"
#include "proto/grpc/message.h"
#include "proto/grpc/serving.h"

enum {
	/* One window: all that a caller can send before any of it is forwarded. */
	REPLAY_LIMIT = NGHTTP2_INITIAL_WINDOW_SIZE
};

void grpc_call_relay(struct grpc_call *call, struct grpc_channel *channel)
{
	if (!call_disown(call))
		return;
	call->relay = exchange_new(channel, call->wake, grpc_call_method(call),
				   &call->stream.headers, call->deadline, REPLAY_LIMIT);
	if (!call->relay)
		call_send_status(call, GRPC_UNAVAILABLE, "out of memory");
}

/* If the plugin dies within a message and the caller has seen a part of it, the caller's library
 * reports INTERNAL whatever status follows. So messages go on whole, where memory allows. */
static bool may_begin(const struct grpc_call *call, uint64_t size, size_t arrived)
{
	return size && (arrived >= size || size > GRPC_MESSAGE_LIMIT ||
			call->server->buffered > GRPC_BUFFERED_LIMIT / 2);
}

static int forward_messages(struct grpc_call *call, struct evbuffer *in)
{
	for (size_t arrived; (arrived = evbuffer_get_length(in));) {
		if (!call->passing) {
			uint64_t size = message_framed_size(in);

			if (!may_begin(call, size, arrived))
				break;
			call->passing = size;
		}

		size_t count = arrived < call->passing ? arrived : call->passing;
		if (stream_write(&call->stream, in, count) < 0)
			return -1;
		call->passing -= count;
	}
	return 0;
}

static void forward_response(struct grpc_call *call)
{
	struct exchange *exchange = call->relay;
	struct stream *caller = &call->stream, *plugin = &exchange->stream;

	if (!caller->responded)
		stream_respond(caller, "200", &plugin->headers, false);
	if (exchange->from_peer)
		call->passing = evbuffer_get_length(plugin->in);
	if (forward_messages(call, plugin->in) < 0)
		exchange_fail(exchange, GRPC_UNAVAILABLE, "out of memory");
	if (!evbuffer_get_length(caller->out))
		stream_credit(plugin);
}

void relay_advance(struct grpc_call *call)
{
	struct exchange *exchange = call->relay;
	struct stream *caller = &call->stream, *plugin = &exchange->stream;

	exchange_write(exchange, caller->in, caller->got_end);
	exchange_advance(exchange);
	if (!evbuffer_get_length(plugin->out))
		stream_credit(caller);
	if (exchange->responding)
		forward_response(call);
	if (!exchange->done)
		return;

	if (!exchange->from_peer) {
		call_send_status(call, exchange->code, exchange->failure ? exchange->failure : "");
		return;
	}
	if (caller->responded)
		stream_finish(caller, &plugin->trailers);
	else
		stream_respond(caller, "200", &plugin->trailers, true);
	call_conclude(call, exchange->code);
}
