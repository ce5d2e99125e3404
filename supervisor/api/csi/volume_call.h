/* volume_call.h: an orchestrator's call that changes a volume, as an operation. */
#pragma once

#include "supervisor/api/csi/calls.h"
#include "supervisor/volume/op.h"

struct volume_call {
	struct op op;
	const struct call_route *route;
	struct grpc_call *call; /* NULL once the caller has gone, or has been told "not yet" */
	struct grpc_metadata metadata;
	char *path, *staging_path; /* as the kernel knows them; NULL if nssup does not track it */
	char *rival_path;          /* another volume's, while it is being looked at */
	bool rival_mounted;
	bool staging_supplied; /* the caller gave no staging path, and nssup chose one */
	struct event *not_yet;
};

/* The operation's first step: finds or makes the paths, applies the guards on paths, and drives the
 * volume. */
void volume_call_admit(struct op *op);

/* Sends the request as it is, and ends the operation with the plugin's answer. */
void volume_call_pass(struct op *op);
/* Where a driven call arrives. Waits for ownership, and ends the operation. */
void volume_call_arrived(struct op *op);
