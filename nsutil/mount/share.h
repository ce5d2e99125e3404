/* share.h: makes mounts beneath a directory propagate. */
#pragma once

#include "nsutil/mount/table.h"

/* Makes the mount that `dir` lies on shared, and those beneath `dir` too. `table` is the current
 * table of the namespace that the caller is in. Adds at most one mount, and none when repeated.
 * Returns 1 if the table is now out of date, 0 if nothing was needed, or -1. */
int mount_share(const struct mount_table *table, const char *dir, struct err *e);
