/* share.h: makes mounts beneath a directory propagate, and stops them. */
#pragma once

#include "nsutil/mount/table.h"

/* Makes the mount that `dir` lies on shared, and those beneath `dir` too. `table` is the current
 * table of the namespace that the caller is in. Adds at most one mount, and none when repeated.
 * Returns 1 if the table is now out of date, 0 if nothing was needed, or -1. */
int mount_share(const struct mount_table *table, const char *dir, struct err *e);
/* Takes back what mount_share() did to `dir` since the table `before` was read. */
int mount_unshare(const struct mntns *ns, const struct mount_table *before, const char *dir,
		  struct err *e);

/* Sets the propagation of the mount `name` in `parent`, and perhaps detaches it. With MS_BIND
 * it binds `parent` there. Sets errno. */
int mount_change_in(int parent, const char *name, unsigned long flags, bool detach);
/* Makes it private first: else the mounts in it would go from its peers too. */
int mount_detach_alone(const char *path, struct err *e);
