/* compose.h: the request that goes out for a path, and what the path keeps of it.
 * Failures fill op->err. */
#pragma once

#include "supervisor/volume/op.h"

/* Whether the caller's own request is the setup, or the teardown, of this path. */
bool is_requested(const struct op *op, const struct volume_path *vpath, bool is_setup);

/* Each sets op->call.message: to the caller's own request if it is for this, else to one made from
 * the path's record. */
int compose_setup(struct op *op, const struct volume_path *vpath);
void compose_teardown(struct op *op, const struct volume_path *vpath);

/* For a share that has been stale, adds the mount flag that gives it a superblock of its own. With
 * the old one, which workloads still hold, a new SMB mount is stale too, and a new NFS mount
 * unlinks the stale root and so detaches every heal that lies on it. The flag is appended to
 * op->call.message, and the plugin's parser merges it into the capability. */
void compose_add_unshared_flag(struct op *op, const struct volume_path *vpath);

/* Whether the caller's request is the one that the path has recorded, but for secrets. */
bool is_recorded_request(const struct op *op, const struct volume_path *vpath);
/* Records op->call.message without its secrets, and keeps those (secrets/keep.h). */
int remember_request(struct op *op, struct volume_path *vpath);
