/* health.h: holds a path's record against a view from the kernel. No system call but the one that
 * tells whether a device is local. */
#pragma once

#include "nsutil/err.h"
#include "supervisor/state/volume_table.h"

/* One look at a path. */
struct observation {
	struct mount_view view;
	unsigned probed; /* stacks of the view that have been asked for a sign of life */
	bool from_table; /* the path itself could not be reached... */
	struct err why;  /* ...for this reason */
};

enum mount_health vpath_health(const struct volume_path *vpath, const struct mount_view *view);

/* What was noticed holds for the mount that was there then, and no other. */
void vpath_expire_probe_result(struct volume_path *vpath, const struct mount_view *view);

/* Whether something is there that a workload could be using. */
bool vpath_is_live(const struct volume_path *vpath, const struct mount_view *view);

/* A stack that is higher than the plugin made it, or NULL. */
const struct mount_stack *vpath_excess(const struct volume_path *vpath,
				       const struct mount_view *view);

bool view_has_fuse(const struct mount_view *view);
bool view_has_copies(const struct mount_view *view);

/* Makes the view the path's record. Returns 1 if that changed it, 0 if not, or -1. */
int vpath_record_mounts(struct volume_path *vpath, const struct mount_view *view, struct err *e);

/* Takes the path for up, as the view shows it, though no call has said so. */
int vpath_adopt(struct volume_path *vpath, const struct mount_view *view, struct err *e);

/* Whether one of the path's recorded mounts shows this directory of this filesystem. */
bool vpath_shows(const struct volume_path *vpath, dev_t device, uint64_t root_hash);
