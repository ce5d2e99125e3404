/* calls.h: the orchestrator's calls that nssup does more with than relay. */
#pragma once

#include "supervisor/api/csi/router.h"
#include "supervisor/recovery/recovery.h"

struct calls;

/* Adds the routes. Borrows its arguments; free() it after the router and the node. */
struct calls *calls_new(struct node *node, struct recovery *recovery, struct router *router);

/* For the handlers. */

struct call_route {
	struct route route;
	struct node *node;
	struct recovery *recovery;
	const struct call_kind *kind;
};

struct call_kind {
	const char *method;
	grpc_request_fn *handle; /* its `arg` is the call_route */
	/* For a call that changes a volume; LEVEL_ATTACH stands for an expand. */
	enum level level;
	bool is_setup;
	const struct sequence *sequence;
	/* For one that passes at once: the maps that may hold our keys. */
	uint32_t maps[2];
	uint32_t capability; /* the field that gets a default fs type and mount flags, or 0 */
};

/* The staging path or target that a request names, if that volume is to be mounted there. */
const struct volume_path *find_named_path(const struct node *node, struct wire_span id,
					  struct wire_span given);

/* Stage, publish, their inverses and expand: one at a time per volume, and they outlive their
 * caller. */
grpc_request_fn handle_volume_call;

/* These pass at once, with the caller's deadline and cancellation. */
grpc_request_fn handle_without_keys, handle_create_volume, handle_node_capabilities,
	handle_volume_stats, handle_volume_health;
/* Passes the message on, and appends `fields`, unless NULL, to a successful answer. */
void pass_message(struct node *node, struct grpc_call *call, struct wire_span message,
		  const struct wire_buffer *fields);
