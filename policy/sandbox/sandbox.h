/* sandbox.h: takes away what a root process without capabilities can still reach.
 *
 * The process gets a mount namespace of its own, whose shared mounts stay peers of ours. In it,
 * the supervisor's files are hidden, its program and libraries and the kernel's settings are
 * read-only, and /dev holds only what the profile grants. Landlock then keeps it away from other
 * processes, through whose /proc/PID/root it could see our namespace. */
#pragma once

#include "nsutil/err.h"
#include "policy/owner.h"

enum {
	SANDBOX_FILES_MAX = 12
};

/* Paths may be relative and hold symlinks. Those that are NULL or do not exist are passed over. */
struct sandbox {
	const char *state_dir;  /* hidden; must exist */
	const char *socket_dir; /* stays as it is, even inside state_dir */
	const char *hidden[SANDBOX_FILES_MAX];
	const char *read_only[SANDBOX_FILES_MAX]; /* made read-only */
	struct owner_lookup owners;
	bool hotplug; /* /dev is to show devices that appear later */
};

/* Fails, and names it, if the kernel lacks something that sandbox_enter() needs. */
int sandbox_check(struct err *e);

/* For a child process with one thread, before it gives up its capabilities. After a failure it
 * must not exec. */
int sandbox_enter(const struct sandbox *sandbox, struct err *e);

/* Adds to `dev`, the /dev that sandbox_enter() made, the disks that it would be given by now. For a
 * child process in the supervisor's namespace, since it may hang on a disk. */
int sandbox_add_disks(const struct sandbox *sandbox, const struct mntns *ns, int dev,
		      struct err *e);
