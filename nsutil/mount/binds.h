/* binds.h: finds out whether a container has a volume.
 *
 * A runtime binds a target, or a directory in it, somewhere in a namespace of the container's own.
 * Many other namespaces have a copy of the target itself, by propagation or from when they were
 * made. A copy is mounted on the very directory that the target is, which no such bind ever is.
 *
 * Sees the threads of nssup's own process namespace, and sends the filesystem no request. For a
 * worker that is inside `ns`. */
#pragma once

#include "nsutil/mntns.h"

enum {
	BIND_DIRECTORIES_MAX = 16,
	BIND_PATHS_MAX = 64
};

struct bind_search {
	/* What the target shows, and has shown; the newest first. */
	struct shown_directory {
		dev_t device;
		uint64_t hash; /* a mount_layer's directory_hash or root_hash */
	} directories[BIND_DIRECTORIES_MAX];
	unsigned directory_count;

	/* Without this, no mount of `ns` counts, nor a copy of one: the plugin may have made it.
	 * With it, only those in `paths` are left out, and an open file counts too. */
	bool thorough;
	uint64_t paths[BIND_PATHS_MAX]; /* hash_text() of each of the volume's */
	unsigned path_count;

	pid_t likely; /* who is looked at first; or 0 */
};

/* Returns a thread that has the volume which is published at `target`, 0 if none has, or -1. */
pid_t binds_find(const struct mntns *ns, const char *target, const struct bind_search *search,
		 struct err *e);

/* Returns 0 if the mount at `target` has not reached that process's namespace, -1, or else 1. */
int binds_can_be_made_by(const struct mntns *ns, const char *target, pid_t pid, struct err *e);
