/* unstack.h: takes layers off a mount point.
 *
 * An unmount propagates to the peers of the mount beneath it, and may take several layers at once,
 * so each function looks again after every unmount. They may block, and change the working
 * directory: call them from a worker that is inside `ns`. Paths are clean (path.h). */
#pragma once

#include "nsutil/mntns.h"

/* Which layers go. The last three detach them even if they are in use. */
enum unstack_goal {
	REMOVE_COPIES,     /* the top one, for as long as it shows the same as the one beneath */
	REMOVE_ABOVE_KEEP, /* until `keep` (at least one) are left */
	REMOVE_UNUSED,     /* all, as long as nothing uses them */
	REMOVE_DEAD,       /* dead ones (probe.h) at the top, of which `keep` stay */
	REMOVE_ALL,        /* but for `keep` */
	ABORT_ALL /* also ends a FUSE connection, unless other directories of it are mounted too */
};

int mount_unstack(const struct mntns *ns, const char *path, enum unstack_goal goal, unsigned keep,
		  struct err *e);

/* Unmounts what is mounted inside `path`, as long as nothing uses it. */
int mount_remove_inside(const struct mntns *ns, const char *path, struct err *e);

/* Leaves the top layer as the only one, and changes no other mount point. For a stack of different
 * filesystems whose peers have the same stack, where an unmount would expose the old one in each.
 * Needs Linux 5.15, and a shared parent.
 */
int mount_flatten(const struct mntns *ns, const char *path, struct err *e);

/* Replaces the top layer with a read-only copy. A remount would not do: flags do not propagate. */
int mount_make_read_only(const struct mntns *ns, const char *path, struct err *e);
