/* users.h: finds the processes that keep a mount, or its disk, busy.
 *
 * Sees the processes of nssup's own process namespace, and sends the filesystem no request. For a
 * worker that is inside `ns`. */
#pragma once

#include "nsutil/mntns.h"

enum {
	MOUNT_USERS_MAX = 4
};

struct mount_user {
	pid_t pid;
	char command[16];
	char container[80]; /* the last name in its cgroup's path; may be empty */
	bool has_mount;     /* in a namespace of its own; else it has a file or directory open */
};

struct mount_users {
	unsigned count;
	struct mount_user list[MOUNT_USERS_MAX];
};

struct user_search {
	dev_t device;
	/* Its mount here has gone, and the whole of a disk was mounted: so whatever else has the
	 * filesystem counts. Otherwise only files that are open by that path do. */
	bool whole_disk;
	bool only_files; /* a mount of it does not count */
};

int mount_users_find(const struct mntns *ns, const char *path, struct user_search search,
		     struct mount_users *found, struct err *e);
