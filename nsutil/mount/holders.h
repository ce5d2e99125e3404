/* holders.h: finds the containers that still hold a dead FUSE mount, and gives them the live one.
 *
 * Sees the processes of nssup's own process namespace. Changes only mounts of the dead filesystem.
 * For a worker that is inside `ns`. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "nsutil/mntns.h"

enum {
	HOLDERS_LISTED = 16,
	HOLDERS_DEVICES = 9
};

struct holder_search {
	/* The caller keeps these filesystems alive, or their numbers could be given to others. */
	dev_t dead[HOLDERS_DEVICES]; /* 0 where there is none */
	bool repair;
};

struct holder {
	pid_t pid;          /* the first of its mount namespace */
	uint64_t namespace; /* its inode, which tells a later process of the same id apart */
	char container[80]; /* the last name in its cgroup's path */
	char path[160];     /* where it has the mount; cut to fit */
};

struct holders {
	unsigned healed, stranded;
	dev_t held[HOLDERS_DEVICES]; /* as `dead`, with 0 for those that no stranded one holds */
	struct holder list[HOLDERS_LISTED]; /* the first of the stranded */
};

/* `live` is a mount point that shows the new filesystem. With or without `repair`, a mount that has
 * propagated on top of a dead one gets that one's restrictions, such as read-only. */
int holders_find(const struct mntns *ns, const char *live, const struct holder_search *search,
		 struct holders *found, struct err *e);

/* Whether that process has yet to end. For any process; `proc_fd` is nssup's /proc. */
bool holder_remains(const struct holder *holder, int proc_fd);
