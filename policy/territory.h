/* territory.h: which paths, filesystems and devices are the plugin's, and which the host's.
 *
 * A site is a path at and beneath which the plugin may mount. Everything here looks at the calling
 * process's own mount namespace. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "nsutil/mount/table.h"
#include "policy/grants.h"

/* Whether a clean path lies at or beneath a site. */
typedef bool site_test(void *arg, const char *path);

struct territory {
	const struct grants *grants;
	site_test *is_site;
	void *arg;
};

enum tenure {
	TENURE_UNMOUNTED, /* as far as the table shows */
	TENURE_PLUGIN,
	TENURE_HOST
};

/* A filesystem is the plugin's if a site shows the whole of it and no data directory is on it. To
 * have bound a directory of the host's disk does not make that disk the plugin's. */
enum tenure territory_tenure(const struct territory *territory, const struct mount_table *table,
			     dev_t filesystem);

/* Opens /sys. Returns -1 unless it is sysfs: in a plain directory the plugin could name devices. */
int device_open_sysfs(void);

/* The kernel's name for the device of a node, such as "loop0". False if sysfs has none. */
bool device_name(const struct stat *node, char name[NAME_MAX + 1]);

/* Claims the block device at `path` for a moment. Returns 0, or an errno: EBUSY if it is claimed by
 * a mount in any namespace, swap, device-mapper, or one of those on a partition of it. */
int device_try_claim(int dir, const char *path);
