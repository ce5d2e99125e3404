/* overmount.h: puts a live mount on top of a dead one.
 *
 * A workload with slave propagation receives only what is mounted on the mount that it was given.
 * So the bottom layer stays as an anchor, which also keeps everybody from the directory beneath.
 * Like unstack.h, these are for a worker that is inside `ns`. */
#pragma once

#include "nsutil/mntns.h"

/* Mounts `path` anew in a peer group of its own, as a slave of the old one. A later overmount
 * then reaches its workloads, and not the other binds of the same source. Fails if it is in use. */
int mount_isolate(const char *path, struct err *e);

/* What is mounted on `path` in this namespace then reaches no other, nor any bind made so far. Its
 * unmount still does. */
int mount_stop_propagation(const char *path, struct err *e);

/* A private clone of what is at `source`, with the MOUNT_ATTR_* restrictions in `attributes`. */
int mount_clone(const char *source, unsigned attributes, struct err *e);

/* Mounts `tree` on top of whatever is at `path`. */
int mount_attach(const char *path, int tree, struct err *e);

/* Puts `tree` in the place of the top layer. Before Linux 6.5, what is beneath shows for a moment.
 */
int mount_replace(const char *path, int tree, struct err *e);

/* Replaces the dead layers above the anchor at `path` with `tree`, and the anchor too if its
 * directory has been removed. `anchor` is its height, from 1. Returns 1, or 0 if it has turned out
 * to be alive, or -1. */
int mount_overmount(const struct mntns *ns, const char *path, unsigned anchor, int tree,
		    struct err *e);

/* Has the kernel drop the inodes that nobody uses, of the filesystem that is mounted at `path`. */
int mount_shrink(const char *path, struct err *e);
