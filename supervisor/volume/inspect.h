/* inspect.h: finds out what the kernel shows at a path, for the operation that has its volume. */
#pragma once

#include "supervisor/volume/op.h"

enum look_depth {
	LOOK_MOUNTS,     /* no request reaches the volume */
	LOOK_PROBE_FUSE, /* and FUSE mounts are asked for a sign of life */
	LOOK_PROBE_ALL
};

/* True if path->seen is current to that depth. Otherwise it takes control, and `again` runs once
 * the answer is nearer; so a step begins `if (!look_at(op, path, depth, itself)) return;`. A path
 * that cannot be reached is looked up in the mount table instead. */
bool look_at(struct op *op, struct volume_path *vpath, enum look_depth depth, op_fn *again);
bool look_at_targets(struct op *op, const struct volume_path *staging, enum look_depth depth,
		     op_fn *again);

/* After something may have changed it. */
void look_again(struct volume_path *vpath);
/* After an unmount, which may have propagated. */
void look_again_at_all(struct volume *volume);

/* Once the targets have been looked at: the first that a workload could be using, or NULL. */
struct volume_path *first_live_target(const struct volume_path *staging);
