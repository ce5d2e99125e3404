/* container.h: a handle (mntns.h) on the mount namespace of another process.
 *
 * The process is pinned first and found alive last, so all that is opened is that one process's,
 * even if its id is recycled meanwhile. Needs Linux 5.6. */
#pragma once

#include "nsutil/mntns.h"
#include "nsutil/own/spec.h"

/* The handle's root is the process's. On failure the handle is closed. */
int container_open(struct mntns *ns, pid_t pid, struct err *e);

/* Makes `rootfs`, a directory of the host, the handle's root. Returns 1 if the process has pivoted
 * into it already, 0 if it has not, or -1 if that process is not in a container made of it. */
int container_use_rootfs(struct mntns *ns, const char *rootfs, struct err *e);

/* Refuses a process that shares the caller's mount namespace. */
int container_check_apart(const struct mntns *ns, struct err *e);

/* Turns the container's ids in `spec` into the host's. ERR_INVALID if one has no mapping. */
int container_translate(const struct mntns *ns, struct ownership_spec *spec, struct err *e);

/* Waits up to `ms` for the process behind a pidfd to end, and says whether it has. */
bool pidfd_has_ended(int pid_fd, int ms);
