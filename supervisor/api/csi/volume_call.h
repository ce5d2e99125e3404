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
	struct volume_path
		*staging;         /* of a publish; NULL if there is nothing to check it against */
	bool staging_supplied;    /* the caller gave no staging path, and nssup chose one */
	bool new_target;          /* no earlier publish has brought it up */
	bool was_bare;            /* its target was neither known nor mounted */
	uint64_t other_path_hash; /* of another volume's path, while that is being inspected */
	struct event *not_yet;
};

/* Each call from its first step to its last (sequences.c). `passing_call` sends the request as it
 * is, and answers as the plugin does. */
extern const struct sequence stage_call, unstage_call, publish_call, unpublish_call, passing_call;

/* Steps that find or make the request's paths, and apply the guards on them (admit.c). They end the
 * sequence if the call is refused, or is to pass untracked. */
step_fn claim_path, check_path_is_beneath_root, claim_staging, check_staging;

/* The caller learns more from a walk's progress than from its own deadline. */
void answer_before_deadline(struct volume_call *vc);
