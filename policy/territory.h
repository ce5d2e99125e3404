/* territory.h: which paths, filesystems and devices are the plugin's, and which the host's.
 *
 * A path is a path at and beneath which the plugin may mount. Everything here looks at the calling
 * process's own mount namespace. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "nsutil/mount/table.h"
#include "policy/grants.h"

/* A clean path, and the mount that it lies on. With no path, a block device by itself. */
struct spot {
	char path[PATH_MAX];
	size_t point_length; /* of the part of `path` that is the mount point; 0 for "/" */
	dev_t device;        /* as the mount table has it */
	uint64_t inode;      /* if `path` is the mount point, and it is known; else 0 */
};

/* Renaming a directory moves the mounts beneath it, so to lie in a path makes no mount the
 * plugin's. Each standing allows more than the one before it. */
enum standing {
	STANDING_OUTSIDE, /* of every path */
	STANDING_FOREIGN, /* in a path, on somebody else's mount */
	STANDING_GROUND,  /* in a path, on the mount that holds that path */
	STANDING_OWN_MOUNT,
	STANDING_OWN_FILESYSTEM /* not a bind of something of the host's */
};

typedef enum standing spot_judge(void *arg, const struct spot *spot);

struct territory {
	const struct grants *grants;
	spot_judge *judge;
	void *arg;
};

/* Of an entry of the mount table. */
enum standing territory_standing(const struct territory *territory,
				 const struct mount_place *mount);

enum tenure {
	TENURE_UNMOUNTED, /* as far as the table shows */
	TENURE_PLUGIN,
	TENURE_HOST
};

/* A filesystem is the plugin's if a path shows the whole of it, by a mount of the plugin's own, and
 * no data directory is on it. To have bound a directory of the host's disk does not make that disk
 * the plugin's. One that the table does not show can be the plugin's by its disk. */
enum tenure territory_tenure(const struct territory *territory, const struct mount_table *table,
			     dev_t filesystem);

/* Opens /sys. Returns -1 unless it is sysfs: in a plain directory the plugin could name devices. */
int device_open_sysfs(void);

/* The kernel's name for the device of a node, such as "loop0". False if sysfs has none. */
bool device_name(const struct stat *node, char name[NAME_MAX + 1]);

/* A number that changes whenever another disk, or a loop device's other file, takes that device.
 * 0 if there is none. */
uint64_t device_sequence(dev_t device);

/* Claims the block device at `path` for a moment. Returns 0, or an errno: EBUSY if it is claimed by
 * a mount in any namespace, swap, device-mapper, or one of those on a partition of it. */
int device_try_claim(int dir, const char *path);
