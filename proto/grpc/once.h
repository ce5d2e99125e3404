/* once.h: one unary call with a connection and an event loop of its own, for a command. */
#pragma once

#include "proto/grpc/reply.h"

struct grpc_once {
	const char *address; /* as in socket.h */
	int root_fd;         /* that the address lies beneath, or -1; borrowed */
	const char *method;
	struct wire_span message;
	int64_t timeout_ms; /* or GRPC_NO_TIMEOUT */
	size_t reply_limit; /* 0 for GRPC_MESSAGE_LIMIT */
};

/* Blocks until the call has ended. The caller frees the reply. NULL if memory or descriptors have
 * run out. */
struct grpc_reply *grpc_call_once(const struct grpc_once *call);
