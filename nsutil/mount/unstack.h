/* unstack.h: takes layers off a mount point.
 *
 * An unmount propagates to the peers of the mount beneath it, and may take several layers at once,
 * so each function looks again after every unmount. They may block, and change the working
 * directory: call them from a worker that is inside `ns`. Paths are clean (path.h). */
#pragma once

#include "nsutil/mntns.h"

/* Unmounts the top layer for as long as it shows the same as the one beneath. */
int mount_unstack_copies(const struct mntns *ns, const char *path, struct err *e);

/* Unmounts until `keep` layers (at least one) are left. */
int mount_unstack_to(const struct mntns *ns, const char *path, unsigned keep, struct err *e);

/* Leaves the top layer as the only one, and changes no other mount point. For a stack of different
 * filesystems whose peers have the same stack, where an unmount would expose the old one in each.
 */
int mount_flatten(const struct mntns *ns, const char *path, struct err *e);

/* Replaces the top layer with a read-only copy. A remount would not do: flags do not propagate. */
int mount_make_read_only(const struct mntns *ns, const char *path, struct err *e);

/* Detaches layers from the top, even if they are in use: all of them, or only as long as they are
 * FUSE mounts whose daemon has gone, of which `keep` stay. `abort` fails every request to the
 * filesystem, wherever else it is mounted. */
int mount_detach_all(const struct mntns *ns, const char *path, bool abort, struct err *e);
int mount_detach_dead(const struct mntns *ns, const char *path, unsigned keep, struct err *e);
