#include "nsutil/mount/unstack.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/kernel.h"
#include "nsutil/mount/inspect.h"
#include "nsutil/mount/table.h"
#include "nsutil/path.h"

/* The kernel's default limit on mounts in a namespace. */
enum {
	UNMOUNTS_MAX = 100000
};

enum unmount_mode {
	LEAVE,
	UNMOUNT,
	UNMOUNT_OR_DETACH,
	DETACH,
	ABORT
};

static int enter_parent(const char *path, struct err *e)
{
	AUTO_FD int parent = path_open_parent(path, e);

	if (parent < 0)
		return -1;
	return fchdir(parent) < 0 ? err_sys(e, "cannot enter the parent of '%s'", path) : 0;
}

/* Detaching would take mounts inside the layer with it, here and in every peer. */
static bool holds_mounts(const struct mntns *ns, const char *path)
{
	struct err e;
	AUTO_MOUNT_TABLE struct mount_table *table = mount_table_read(ns, &e);

	return !table || mount_table_each_beneath(table, path, NULL, NULL) > 0;
}

static int unmount_top(const struct mntns *ns, const char *path, enum unmount_mode mode,
		       struct err *e)
{
	const char *name = path_last_name(path);

	CRASH_POINT("unmount.before");
	if (FAULT_INJECTED("unmount"))
		return err_sys(e, "cannot unmount '%s'", path);

	int flags = (mode >= DETACH ? MNT_DETACH : 0) | (mode == ABORT ? MNT_FORCE : 0);
	int error = umount2(name, UMOUNT_NOFOLLOW | flags) ? errno : 0;
	if (error == EBUSY && mode == UNMOUNT_OR_DETACH && !holds_mounts(ns, path))
		error = umount2(name, UMOUNT_NOFOLLOW | MNT_DETACH) ? errno : 0;
	if (error)
		return err_set(e, ERR_INTERNAL, error, "cannot unmount '%s'", path);
	CRASH_POINT("unmount.after");
	return 0;
}

/* A workload of another target may have files open in a propagated copy. They stay open, and the
 * same files are beneath, so detaching a copy loses nothing. */
static enum unmount_mode choose_mode(enum unstack_goal goal, const char *path,
				     const struct mount_stack *stack, unsigned keep)
{
	switch (goal) {
	case REMOVE_COPIES:
		return stack->copies > 0 ? UNMOUNT_OR_DETACH : LEAVE;
	case REMOVE_ABOVE_KEEP:
		if (stack->layers <= (keep ?: 1))
			return LEAVE;
		return stack->copies > 0 ? UNMOUNT_OR_DETACH : UNMOUNT;
	case REMOVE_DEAD:
		if (stack->fuse_layers <= keep)
			return LEAVE;
		return mount_probe(path) == ENOTCONN ? DETACH : LEAVE;
	case REMOVE_ALL:
		return DETACH;
	case ABORT_ALL:
		return ABORT;
	}
	return LEAVE;
}

int mount_unstack(const struct mntns *ns, const char *path, enum unstack_goal goal, unsigned keep,
		  struct err *e)
{
	for (unsigned round = 0; round < UNMOUNTS_MAX; round++) {
		struct mount_view view;

		if (mount_inspect(ns, path, &view, e) < 0)
			return -1;

		const struct mount_stack *stack = mount_view_find(&view, "");
		enum unmount_mode mode = stack ? choose_mode(goal, path, stack, keep) : LEAVE;
		if (mode == LEAVE)
			return 0;
		if (enter_parent(path, e) < 0 || unmount_top(ns, path, mode, e) < 0)
			return -1;
	}
	return err_set(e, ERR_STATE, 0, "something keeps mounting on '%s'", path);
}

/* Runs in a child, in the parent directory; returns an errno. When a directory is removed from a
 * namespace in which it is no mount point, the kernel detaches what is mounted on it in all the
 * others, and that alone does not propagate. */
static int renew_directory(const void *name)
{
	struct stat old;

	if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return errno;
	while (umount2(name, UMOUNT_NOFOLLOW | MNT_DETACH) == 0)
		;
	umask(0);
	if (lstat(name, &old) < 0 || rmdir(name) < 0 || mkdir(name, old.st_mode & 07777) < 0 ||
	    lchown(name, old.st_uid, old.st_gid) < 0)
		return errno;
	return 0;
}

/* Enters the parent, and returns a detached copy of the top layer. */
static int hold_top(const struct mntns *ns, const char *path, struct err *e)
{
	if (holds_mounts(ns, path))
		return err_set(e, ERR_STATE, 0, "something is mounted inside '%s'", path);
	if (enter_parent(path, e) < 0)
		return -1;

	int top = open_tree(AT_FDCWD, path_last_name(path),
			    OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_SYMLINK_NOFOLLOW);
	return top < 0 ? err_sys(e, "cannot hold the top mount of '%s'", path) : top;
}

int mount_make_read_only(const struct mntns *ns, const char *path, struct err *e)
{
	struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };

	if (kernel_require(KERNEL_ALTER_CLONES, e) < 0)
		return err_wrap(e, "cannot make '%s' read-only", path);

	AUTO_FD int top = hold_top(ns, path, e);
	if (top < 0)
		return -1;
	if (mount_setattr(top, "", AT_EMPTY_PATH, &read_only, sizeof read_only) < 0)
		return err_set(e, ERR_STATE, errno, "cannot make '%s' read-only", path);
	if (unmount_top(ns, path, UNMOUNT_OR_DETACH, e) < 0)
		return -1;
	if (move_mount(top, "", AT_FDCWD, path_last_name(path), MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return err_sys(e, "cannot put the read-only mount on '%s'", path);
	CRASH_POINT("read_only.after");
	return 0;
}

int mount_flatten(const struct mntns *ns, const char *path, struct err *e)
{
	const char *name = path_last_name(path);

	if (kernel_require(KERNEL_CLONE_MOUNTS, e) < 0)
		return err_wrap(e, "cannot take the covered mounts off '%s'", path);

	AUTO_FD int top = hold_top(ns, path, e);
	if (top < 0)
		return -1;

	CRASH_POINT("flatten.before");
	int status = child_run(renew_directory, name);
	if (status < 0)
		return err_sys(e, "cannot start a helper process");
	if (status != 0)
		return err_set(e, ERR_INTERNAL, WIFEXITED(status) ? WEXITSTATUS(status) : EINTR,
			       "cannot take the covered mounts off '%s'", path);
	CRASH_POINT("flatten.between");
	if (move_mount(top, "", AT_FDCWD, name, MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return err_sys(e, "cannot put the top mount back on '%s'", path);
	CRASH_POINT("flatten.after");
	return 0;
}
