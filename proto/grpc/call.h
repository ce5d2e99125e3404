/* call.h: one call that a server has received.
 *
 * A call is held from the server's on_call until its owner ends it, at once or much later, with
 * relay, reply, respond or fail; or until on_gone. After any of those the pointer is dead and no
 * callback comes. Flow control bounds what a held call buffers, and it delays no other call.
 *
 * No function here calls back from within, and all of them copy what they are given. */
#pragma once

#include <sys/socket.h>

#include "proto/grpc/channel.h"
#include "proto/grpc/reply.h"

struct grpc_call;

/* Such as "/csi.v1.Identity/Probe". */
const char *grpc_call_method(const struct grpc_call *call);
/* Fit for grpc_invoke(): without pseudo-headers and grpc-timeout. */
const struct grpc_metadata *grpc_call_metadata(const struct grpc_call *call);
/* What is left of the caller's deadline, or GRPC_NO_TIMEOUT. */
int64_t grpc_call_remaining_ms(const struct grpc_call *call);
/* Who connected. */
struct ucred grpc_call_peer(const struct grpc_call *call);

/* The caller cancelled, ran out of time or hung up, or grpc_call_read() refused the request. The
 * call needs no answer, and the accessors above work until this returns. An owner that keeps a call
 * past a callback must watch it. A later watcher replaces the earlier one. */
typedef void grpc_gone_fn(struct grpc_call *call, void *arg);
void grpc_call_watch(struct grpc_call *call, grpc_gone_fn *on_gone, void *arg);

/* Collects the request, which must be exactly one message within the server's limit, and inflates
 * it if need be. Any other request is answered with an error, and on_gone comes instead. The call
 * stays held, and `message` lasts as long as it does. */
typedef void grpc_request_fn(struct grpc_call *call, struct wire_span message, void *arg);
void grpc_call_read(struct grpc_call *call, grpc_request_fn *on_request, void *arg);

/* Streams the call through `channel` and its answer back, whatever they hold, with the remaining
 * deadline and with cancellation. It may follow grpc_call_read(). */
void grpc_call_relay(struct grpc_call *call, struct grpc_channel *channel);

/* Answers as the peer of a channel did: metadata, message, status and details. */
void grpc_call_reply(struct grpc_call *call, const struct grpc_reply *reply);
/* The same, with `message` in place of the reply's, if it has one. */
void grpc_call_reply_with(struct grpc_call *call, const struct grpc_reply *reply,
			  struct wire_span message);

/* Answers GRPC_OK with `message`. */
void grpc_call_respond(struct grpc_call *call, struct wire_span message);

/* Answers with a status alone. The text reaches users: leave secrets out. */
void grpc_call_fail(struct grpc_call *call, enum grpc_code code, const char *fmt, ...)
	PRINTF_LIKE(3, 4);
void grpc_call_fail_err(struct grpc_call *call, const struct err *e);
