/* changes.h: a descriptor that becomes readable when a namespace's mounts change.
 *
 * In the caller's own namespace, Linux 6.15 also tells which mounts. libmount's monitor does
 * neither that nor another namespace. */
#pragma once

#include "nsutil/mntns.h"

struct mount_changes {
	int fd;                        /* the one to poll */
	int mountinfo_fd;              /* -1 if the kernel tells which mounts */
	struct ignored_mount *ignored; /* then, the latest that did not matter */
};

#define MOUNT_CHANGES_CLOSED ((struct mount_changes){ -1, -1, NULL })

/* Call mount_changes_close() even if it fails. */
int mount_changes_open(struct mount_changes *changes, const struct mntns *ns, struct err *e);

/* Takes in changes that have come. Returns false if `matters` has said no to the mount
 * point of every change. A change whose mount point is not known always matters. */
typedef bool mount_point_filter(void *arg, const char *point);
bool mount_changes_drain(struct mount_changes *changes, mount_point_filter *matters, void *arg);

void mount_changes_close(struct mount_changes *changes);
