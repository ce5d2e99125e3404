/* shared_bind.h: makes a directory of a container a true peer of one of the host's, reversibly.
 *
 * Making a private bind shared only starts a new peer group. So the host's directory is cloned
 * outside, and the clone is attached inside. It takes the place of a bind of the same directory,
 * whose copies of the host's mounts would otherwise keep their filesystems busy. */
#pragma once

#include <limits.h>

#include "nsutil/mount/table.h"

struct shared_bind {
	char host_dir[PATH_MAX], dir[PATH_MAX]; /* clean, and without symlinks */

	/* Private. */
	int tree, replaced, hidden;
	bool attached;
	struct mount_table *before;
};

#define SHARED_BIND_INIT ((struct shared_bind){ .tree = -1, .replaced = -1, .hidden = -1 })

/* On the host, once host_dir lies on a shared mount. */
int shared_bind_clone(struct shared_bind *share, struct err *e);
/* Inside the container, where `dir` exists. Does nothing if it is a peer already, and refuses to
 * hide a mount that the host does not have. `host` is the host's table. */
int shared_bind_attach(struct shared_bind *share, const struct mntns *inside,
		       const struct mount_table *host, struct err *e);
/* One of these two follows shared_bind_attach(), the first even if that has failed. */
int shared_bind_undo(struct shared_bind *share, struct err *e);
void shared_bind_commit(struct shared_bind *share);
void shared_bind_close(struct shared_bind *share);
