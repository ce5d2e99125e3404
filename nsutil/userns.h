/* userns.h: what a mount can get only from a new user namespace.
 *
 * Each function forks a child that makes the namespace. Where that is forbidden, the failure is an
 * ERR_STATE that says so. `proc_fd` is a trusted /proc in which the caller is visible. */
#pragma once

#include "nsutil/idmap.h"

/* A user namespace that has every id, and exchanges those two pairs. */
int userns_swapping(int proc_fd, struct id_swap users, struct id_swap groups, struct err *e);

/* A copy of the detached mount `tree` that no remount can make writable, nor any bind of it: a
 * runtime remounts its bind with the flags that the container asks for. `attributes` are its
 * others, of MOUNT_ATTR_NOSUID, NODEV and NOEXEC. `tree` is of no use afterwards. */
int userns_lock_read_only(int proc_fd, int tree, unsigned attributes, struct err *e);
