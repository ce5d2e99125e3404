/* mount.h: the mounts of a keeper, for client.c. */
#pragma once

#include <limits.h>

#include "nsutil/fd.h"
#include "nsutil/mntns.h"
#include "nsutil/mount/view.h"

/* A plugin's FUSE mount, and what the keeper's is to have in common with it. */
struct keeper_source {
	struct mount_layer layer;
	bool default_permissions, allow_other;
	char context[256]; /* SELinux's; may be empty */
};

/* Sends its daemon no request. Adds the first two descriptors of message.h to `fds`. */
int keeper_source_open(const struct mntns *ns, const char *path, struct keeper_source *source,
		       struct fd_list *fds, struct err *e);

/* A detached mount of the filesystem that is, or is to be, served on `fuse`, an open /dev/fuse. */
int keeper_mount_new(const struct keeper_source *source, int fuse, struct err *e);
