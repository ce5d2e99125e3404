/* holders.h: finds the containers that still hold a dead mount, and gives them the live one.
 *
 * One search serves any number of volumes, and reads only mount tables, so it cannot hang. Each
 * mount that it finds is then healed by itself. Both see the processes of nssup's own process
 * namespace, and are for a worker that is inside `ns`. */
#pragma once

#include <limits.h>

#include "nsutil/mntns.h"
#include "nsutil/mount/table.h"
#include "nsutil/mount/view.h"

/* A set of devices, of a fixed size. It may also seem to hold some that were never added. */
struct device_filter {
	uint8_t bits[PATH_MAX];
};

void device_filter_add(struct device_filter *filter, dev_t device);
bool device_filter_has(const struct device_filter *filter, dev_t device);

struct holder {
	pid_t pid;          /* the first of its mount namespace; 0 for the worker's own namespace */
	uint64_t namespace; /* its inode, which tells a later process of the same id apart */
	char container[80]; /* the last name in its cgroup's path */
	char path[512];     /* where it has the mount; cut to fit */
	dev_t device;       /* of that mount */
};

/* A mount point whose top or bottom layer is on one of the devices. */
struct held_mount {
	size_t size; /* up to the next one */
	struct holder holder;
	struct mount_layer top, bottom;
	bool holds_mounts;                      /* others are mounted inside it */
	size_t top_directory, bottom_directory; /* offsets from the point; see mount_directory() */
};

/* In a search's result, its mount point and its two directories follow it. */
static inline const char *held_mount_point(const struct held_mount *held)
{
	return (const char *)(held + 1);
}

/* Returns a file of held_mounts, those of `ns` itself first. It leaves out the peers of mounts in
 * `ns`, which are the host's view of those. */
int holders_find(const struct mntns *ns, const struct device_filter *devices, struct err *e);

/* Restrictions of the bottom layer, such as read-only, that the top one lacks. */
unsigned held_mount_lost_restrictions(const struct held_mount *held);

struct holder_repair {
	struct held_mount held;
	/* If not 0, the device may since have been given to another filesystem, and a mount with
	 * this unique id or a later one is not replaced. */
	uint64_t id_limit;
	struct mount_layer target; /* what the target that the source lies in has to show */
	size_t target_length;      /* of its path, with which the source's begins */
	bool replace;              /* without it, a dead mount is only reported */
	char point[PATH_MAX];
};

enum holder_state {
	HOLDER_ALIVE, /* or no longer the mount that was found */
	HOLDER_DEAD,
	HOLDER_HEALED
};

/* A dead mount gets a clone of `source`. A live one that has propagated on top of a dead one gets
 * that one's restrictions. HOLDER_HEALED means that a probe has seen the clone work. Returns a
 * holder_state, or -1; with ERR_STATE or ERR_INVALID, another attempt would fail too. */
int holder_heal(const struct mntns *ns, const struct holder_repair *repair, const char *source,
		struct err *e);

/* Whether that process has yet to end, or with pid 0 whether `table`, that of `ns`, still has the
 * mount. For any process; `proc_fd` is nssup's /proc. */
bool holder_remains(const struct holder *holder, int proc_fd, const struct mount_table *table);
