/* reply.h: what the plugin's reply to an operation's last call means. */
#pragma once

#include "supervisor/volume/op.h"

/* Whether the plugin may still be at work on the call, or never heard of it. */
bool reply_is_uncertain(const struct grpc_reply *reply);
/* Whether the plugin has certainly done nothing. */
bool reply_is_rejection(const struct grpc_reply *reply);

/* A step that fails unless the reply is OK. The error holds no secret or mount flag. */
int reply_check(struct op *op);
/* Keeps it as the answer to the caller's own request. */
void reply_keep_for_caller(struct op *op, bool relay_failure);
