#include "proto/grpc/once.h"

#include <event2/event.h>

#include "proto/grpc/channel.h"
#include "proto/grpc/limits.h"

struct waiting {
	struct event_base *base;
	struct grpc_reply *reply;
};

static void on_reply(struct grpc_reply *reply, void *arg)
{
	struct waiting *waiting = arg;

	waiting->reply = reply;
	event_base_loopbreak(waiting->base);
}

struct grpc_reply *grpc_call_once(const struct grpc_once *call)
{
	struct waiting waiting = { .base = event_base_new() };

	if (!waiting.base)
		return NULL;

	struct grpc_channel *channel = grpc_channel_new(waiting.base, call->address);
	if (channel) {
		grpc_channel_set_root(channel, call->root_fd);
		grpc_channel_set_message_limit(channel, call->reply_limit ?: GRPC_MESSAGE_LIMIT);
		if (grpc_invoke(channel, call->method, NULL, call->message, call->timeout_ms,
				on_reply, &waiting))
			event_base_dispatch(waiting.base);
	}
	grpc_channel_free(channel);
	event_base_free(waiting.base);
	return waiting.reply;
}
