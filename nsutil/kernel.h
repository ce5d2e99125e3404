/* kernel.h: the newer system calls without which some feature cannot work.
 *
 * A feature asks for all of its calls before it changes anything, so that it is refused by name
 * and never left half done. Calls that have a fallback are simply tried. */
#pragma once

#include <stdbool.h>

#include "nsutil/err.h"

enum kernel_call {
	KERNEL_SECCOMP = 1 << 0,
	KERNEL_STATX = 1 << 1,
	KERNEL_PIDFD_SEND_SIGNAL = 1 << 2,
	KERNEL_OPEN_TREE = 1 << 3,
	KERNEL_MOVE_MOUNT = 1 << 4,
	KERNEL_FSOPEN = 1 << 5,
	KERNEL_FSCONFIG = 1 << 6,
	KERNEL_FSMOUNT = 1 << 7,
	KERNEL_PIDFD_OPEN = 1 << 8,
	KERNEL_OPENAT2 = 1 << 9,
	KERNEL_PIDFD_GETFD = 1 << 10,
	KERNEL_MOUNT_SETATTR = 1 << 11,

	/* To attach a copy of a mount; and to change the copy first. */
	KERNEL_CLONE_MOUNTS = KERNEL_OPEN_TREE | KERNEL_MOVE_MOUNT,
	KERNEL_ALTER_CLONES = KERNEL_CLONE_MOUNTS | KERNEL_MOUNT_SETATTR
};

struct kernel_lack {
	const char *name, *since; /* of the call, and the Linux version that brought it */
	bool refused;             /* by a seccomp filter; else the kernel does not have it */
};

/* Whether one of a set of calls cannot be made. Describes the newest such. */
bool kernel_lacks(unsigned calls, struct kernel_lack *lack);

/* Fails with "it needs the system call ...", to which the caller adds what "it" is. */
int kernel_require(unsigned calls, struct err *e);

/* Whether this thread has that CAP_* in its effective set. */
bool kernel_grants(int capability);
