/* owner.h: which paths, filesystems and devices are the plugin's, and which the host's.
 *
 * The plugin may mount at and beneath a volume path: a staging or target path that a call to it
 * has named. Everything here looks at the calling process's own mount namespace. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "nsutil/mount/table.h"
#include "policy/grants.h"

/* A clean path, and the mount that it lies on. With no path, a block device by itself. */
struct location {
	char path[PATH_MAX];
	size_t point_length; /* of the part of `path` that is the mount point; 0 for "/" */
	dev_t device;        /* as the mount table has it */
	uint64_t inode;      /* if `path` is the mount point, and it is known; else 0 */
	dev_t subvolume;     /* that inode's st_dev */
};

/* Renaming a directory moves the mounts beneath it, so a mount is not the plugin's just because it
 * lies in a volume path. Each value allows more than the one before it. */
enum mount_owner {
	OWNER_OUTSIDE,    /* of every volume path */
	OWNER_FOREIGN,    /* in a volume path, on somebody else's mount */
	OWNER_UNDERLYING, /* in a volume path, on the mount that holds that path */
	OWNER_PLUGIN_MOUNT,
	OWNER_PLUGIN_FS /* not a bind of something of the host's */
};

typedef enum mount_owner mount_owner_fn(void *arg, const struct location *where);

struct owner_lookup {
	const struct grants *grants;
	mount_owner_fn *find;
	void *arg;
};

/* Of an entry of the mount table. */
enum mount_owner mount_owner(const struct owner_lookup *owners, const struct mount_place *mount);

enum fs_owner {
	FS_OWNER_NONE, /* as far as the table shows */
	FS_OWNER_PLUGIN,
	FS_OWNER_HOST
};

/* A filesystem is the plugin's if a volume path shows the whole of it, by a mount of the plugin's
 * own, and no data directory is on it. To have bound a directory of the host's disk does not make
 * that disk the plugin's. One that the table does not show can be the plugin's by its disk. */
enum fs_owner fs_owner(const struct owner_lookup *owners, const struct mount_table *table,
		       dev_t filesystem);
