/* inspect.h: finds out what the kernel shows at a volume's paths, for vpath_view().
 *
 * What has been seen holds for the rest of the operation's turn, unless it is invalidated. A path
 * that cannot be reached is looked up in the mount table instead. */
#pragma once

#include "supervisor/volume/op.h"

enum inspect_depth {
	INSPECT_MOUNTS,         /* no request reaches the volume */
	INSPECT_PROBE_SUSPECTS, /* FUSE mounts are probed, and those whose last probe failed */
	INSPECT_PROBE_ALL
};

bool is_inspected(const struct volume_path *vpath, enum inspect_depth depth);
/* Takes NULL. */
int inspect(struct op *op, struct volume_path *vpath, enum inspect_depth depth);
/* The paths that are published from `staging`, or with NULL all the volume's paths. */
int inspect_many(struct op *op, const struct volume_path *staging, enum inspect_depth depth);

/* Fails, with the cause and the remedy, unless the path has been inspected and seen to work. */
int inspect_require_working(struct op *op, const struct volume_path *vpath);
/* The same, but probes it if need be. A step returns what this does: STEP_NEXT once it works. */
int probe_and_require_working(struct op *op, struct volume_path *vpath);

/* After something may have changed it. */
void invalidate_observation(struct volume_path *vpath);
/* After an unmount, which may have propagated. */
void invalidate_observations(struct volume *volume);

/* Once the targets have been inspected: the first that a workload could be using, or NULL. */
struct volume_path *first_live_target(const struct volume_path *staging);
