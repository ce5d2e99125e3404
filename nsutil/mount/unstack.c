#include "nsutil/mount/unstack.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/kernel.h"
#include "nsutil/mount/inspect.h"
#include "nsutil/mount/probe.h"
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

/* An abort fails the requests of every mount of the filesystem. NFS and SMB share one among mounts
 * that this namespace may not even see; a FUSE daemon may serve other directories as other volumes.
 */
static bool may_abort(const struct mntns *ns, const char *path)
{
	struct err e;
	struct mount_table *table = mount_table_read(ns, &e);
	struct mount_place ours, other;
	bool alone =
		table && mount_table_place(table, path, &ours) && mount_layer_is_fuse(&ours.layer);

	for (size_t i = 0; alone && mount_table_entry(table, i, &other); i++)
		alone = other.layer.device != ours.layer.device ||
			path_below(ours.root, other.root);
	mount_table_free(table);
	return alone;
}

/* A workload of another target may have files open in a propagated copy. They stay open, and the
 * same files are beneath, so detaching a copy loses nothing. */
static enum unmount_mode choose_mode(const struct mntns *ns, enum unstack_goal goal,
				     const char *path, const struct mount_stack *stack,
				     unsigned keep)
{
	switch (goal) {
	case REMOVE_COPIES:
		return stack->copies > 0 ? UNMOUNT_OR_DETACH : LEAVE;
	case REMOVE_ABOVE_KEEP:
		if (stack->layers <= (keep ?: 1))
			return LEAVE;
		return stack->copies > 0 ? UNMOUNT_OR_DETACH : UNMOUNT;
	case REMOVE_UNUSED:
		return UNMOUNT;
	case REMOVE_DEAD:
		/* What is kept goes on covering another filesystem beneath it. */
		if (stack->alike <= keep)
			return LEAVE;
		return mount_probe(path).dead ? DETACH : LEAVE;
	case REMOVE_ALL:
		return stack->layers > keep ? DETACH : LEAVE;
	case ABORT_ALL:
		return may_abort(ns, path) ? ABORT : DETACH;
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
		enum unmount_mode mode = stack ? choose_mode(ns, goal, path, stack, keep) : LEAVE;
		if (mode == LEAVE)
			return 0;
		if (enter_parent(path, e) < 0 || unmount_top(ns, path, mode, e) < 0)
			return -1;
	}
	return err_set(e, ERR_STATE, 0, "something keeps mounting on '%s'", path);
}

struct removal {
	const struct mntns *ns;
	const struct mount_table *table;
	struct err *e;
	int result;
};

static void remove_tree(const char *point, const struct mount_stack *stack, void *data)
{
	(void)stack;
	struct removal *removal = data;

	mount_table_each_beneath(removal->table, point, remove_tree, removal);
	if (removal->result == 0)
		removal->result = mount_unstack(removal->ns, point, REMOVE_UNUSED, 0, removal->e);
}

int mount_remove_inside(const struct mntns *ns, const char *path, struct err *e)
{
	AUTO_MOUNT_TABLE struct mount_table *table = mount_table_read(ns, e);
	struct removal removal = { ns, table, e, 0 };

	if (!table)
		return -1;
	if (mount_table_each_beneath(table, path, remove_tree, &removal) == 0)
		return err_set(e, ERR_STATE, 0, "nothing is mounted inside '%s'", path);
	return removal.result;
}

/* Runs in a child, in the parent directory; returns an errno.
 *
 * No path names a covered mount. But when an unmount propagates, each peer loses the lowest mount
 * at that place, and what lay on top of it stays. So the child mounts something there in private,
 * joins the parent's peer group, and unmounts it again. */
static int remove_lowest_layer(const void *name)
{
	const unsigned both_fds = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH;
	int peer = open_tree(AT_FDCWD, ".", OPEN_TREE_CLONE);

	if (peer < 0 || unshare(CLONE_NEWNS) < 0 ||
	    mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return errno;

	int own = open_tree(AT_FDCWD, ".", OPEN_TREE_CLONE);
	if (own < 0 || move_mount(own, "", AT_FDCWD, "", both_fds) < 0 || fchdir(own) < 0)
		return errno;

	int layer = open_tree(own, name, OPEN_TREE_CLONE | AT_SYMLINK_NOFOLLOW);
	if (layer < 0 || move_mount(layer, "", own, name, MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
	    move_mount(peer, "", own, "", both_fds | MOVE_MOUNT_SET_GROUP) < 0 ||
	    umount2(name, UMOUNT_NOFOLLOW | MNT_DETACH) < 0)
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
	struct mount_view view;

	if (kernel_require(KERNEL_CLONE_MOUNTS, e) < 0 || mount_inspect(ns, path, &view, e) < 0 ||
	    enter_parent(path, e) < 0)
		return err_wrap(e, "cannot take the covered mounts off '%s'", path);

	const struct mount_stack *stack = mount_view_find(&view, "");
	for (unsigned layers = stack ? stack->layers : 0; layers > 1; layers--) {
		CRASH_POINT("flatten.before");

		int status = child_run(remove_lowest_layer, path_last_name(path));
		if (status < 0)
			return err_sys(e, "cannot start a helper process");
		if (status != 0)
			return err_set(e, ERR_INTERNAL,
				       WIFEXITED(status) ? WEXITSTATUS(status) : EINTR,
				       "cannot take the covered mounts off '%s'", path);
		CRASH_POINT("flatten.after");
	}
	return 0;
}
