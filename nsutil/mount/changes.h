/* changes.h: a descriptor that becomes readable when a namespace's mounts change.
 *
 * This is what libmount's monitor does, but that can watch only the caller's own namespace. */
#pragma once

#include "nsutil/mntns.h"

struct mount_changes {
	int fd; /* the one to poll */
	int mountinfo_fd;
};

#define MOUNT_CHANGES_CLOSED ((struct mount_changes){ -1, -1 })

/* Call mount_changes_close() even if it fails. */
int mount_changes_open(struct mount_changes *changes, const struct mntns *ns, struct err *e);
/* Makes it unreadable until the next change. */
void mount_changes_drain(const struct mount_changes *changes);
void mount_changes_close(struct mount_changes *changes);
