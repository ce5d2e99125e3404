/* channel.h: the client side of gRPC, to one Unix socket.
 *
 * A channel connects when a call needs it, and again after a loss or a GOAWAY. A call that the peer
 * is known not to have processed is sent again; no other is. When the peer's limit of streams is
 * reached, the channel opens more connections, and after that calls wait their turn. If nobody
 * listens, a call ends at once with UNAVAILABLE.
 *
 * Callbacks come from the event loop, never from within a function of this module, and may call any
 * of them. For one thread. */
#pragma once

#include <event2/event.h>

#include "proto/grpc/reply.h"

struct grpc_channel;
struct grpc_invocation;

/* `address` is as in socket.h, and is read at each connection. NULL if memory has run out. */
struct grpc_channel *grpc_channel_new(struct event_base *base, const char *address);

/* For replies to grpc_invoke(), in place of GRPC_MESSAGE_LIMIT. */
void grpc_channel_set_message_limit(struct grpc_channel *channel, size_t limit);

/* Makes the address a path beneath `root_fd`, which is borrowed. */
void grpc_channel_set_root(struct grpc_channel *channel, int root_fd);

/* Activates `lost`, which is borrowed, whenever the channel's last connection closes. */
void grpc_channel_watch(struct grpc_channel *channel, struct event *lost);

/* Closes the connections. The calls under way end with UNAVAILABLE; later ones connect anew. */
void grpc_channel_disconnect(struct grpc_channel *channel);

/* Disconnects and frees. Invocations stay valid until their callback, so cancel them, before or
 * after, if the loop will not run again. Takes NULL. */
void grpc_channel_free(struct grpc_channel *channel);

/* Owns `reply`, which is never NULL. The invocation is gone by now. */
typedef void grpc_reply_fn(struct grpc_reply *reply, void *arg);

/* Starts a unary call, with copies of the arguments. `metadata` may be NULL, and `timeout_ms`
 * GRPC_NO_TIMEOUT. Returns NULL if memory has run out; otherwise `on_reply` is called once. */
struct grpc_invocation *grpc_invoke(struct grpc_channel *channel, const char *method,
				    const struct grpc_metadata *metadata, struct wire_span message,
				    int64_t timeout_ms, grpc_reply_fn *on_reply, void *arg);

/* Tells the peer, and frees the invocation without calling back. Takes NULL. */
void grpc_invocation_cancel(struct grpc_invocation *invocation);
/* Cancels it too, but its callback still comes, with CANCELLED and this text. */
void grpc_invocation_abort(struct grpc_invocation *invocation, const char *why);
