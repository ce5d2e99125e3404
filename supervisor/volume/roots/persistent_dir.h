/* persistent_dir.h: nssup's own directory inside the first target root, under a preset that has
 * one.
 *
 * Of a Docker plugin's files and mounts, only what is in the propagated mount outlasts a restart
 * and an upgrade. So the state directory may lie there, and staging mounts are kept there. No
 * call may name a path in it. */
#pragma once

#include "nsutil/mount/table.h"
#include "supervisor/volume/roots/roots.h"

/* Whether the clean `path` is the persistent directory or lies in it. */
bool persistent_dir_holds(const struct roots *roots, const char *path);

/* Inside the namespace, once the target root is there: if `root` is a staging root whose mounts
 * would end with the container, binds a directory of the persistent directory on it, with the
 * mounts that earlier starts left there. Returns 1 if `table` is now out of date, 0 if nothing was
 * needed, or -1. */
int persistent_dir_bind_staging(const struct roots *roots, const struct root *root,
				const struct mount_table *table, struct err *e);
