/* reply.h: how a unary call ended. */
#pragma once

#include <stdbool.h>

#include "proto/grpc/metadata.h"
#include "proto/grpc/status.h"
#include "proto/wire.h"

struct grpc_reply {
	enum grpc_code code;
	const char *text; /* the status message, decoded; never NULL */

	bool has_message; /* always so with GRPC_OK */
	struct wire_buffer message;

	struct grpc_metadata headers;
	struct grpc_metadata trailers; /* as they came, with the status and its details */
	bool trailers_only;

	bool from_peer;    /* false if the status was made here: connection lost, timeout */
	bool reached_peer; /* false only if the peer is known not to have acted on the request */
};

/* Wipes and frees a reply. Takes NULL. */
void grpc_reply_free(struct grpc_reply *reply);
