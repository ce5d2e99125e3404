#include "nsutil/mount/overmount.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/kernel.h"
#include "nsutil/mount/probe.h"
#include "nsutil/mount/unstack.h"
#include "nsutil/path.h"

static int clone_with(int parent, const char *path, struct mount_attr *attr, struct err *e)
{
	if (kernel_require(KERNEL_ALTER_CLONES, e) < 0)
		return err_wrap(e, "cannot clone the mount at '%s'", path);

	AUTO_FD int tree = open_tree(parent, path_last_name(path),
				     OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_SYMLINK_NOFOLLOW);

	if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, attr, sizeof *attr) < 0)
		return err_sys(e, "cannot clone the mount at '%s'", path);
	return fd_take(&tree);
}

static int attach(int tree, int parent, const char *path, struct err *e)
{
	CRASH_POINT("attach.before");
	if (move_mount(tree, "", parent, path_last_name(path), MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return err_sys(e, "cannot mount on '%s'", path);
	CRASH_POINT("attach.after");
	return 0;
}

int mount_isolate(const char *path, struct err *e)
{
	AUTO_FD int parent = path_open_parent(path, e);
	AUTO_FD int tree = parent < 0
				   ? -1
				   : clone_with(parent, path,
						&(struct mount_attr){ .propagation = MS_SLAVE }, e);

	if (tree < 0)
		return -1;
	/* A change of propagation would not reach the host's copy, but a new mount does. */
	if (fchdir(parent) < 0 || umount2(path_last_name(path), UMOUNT_NOFOLLOW) < 0)
		return err_sys(e, "cannot unmount '%s'", path);
	return attach(tree, parent, path, e);
}

int mount_clone(const char *source, unsigned attributes, struct err *e)
{
	struct mount_attr attr = { .attr_set = attributes, .propagation = MS_PRIVATE };

	if (attributes & MOUNT_ATTR__ATIME)
		attr.attr_clr = MOUNT_ATTR__ATIME;

	AUTO_FD int parent = path_open_parent(source, e);
	return parent < 0 ? -1 : clone_with(parent, source, &attr, e);
}

int mount_overmount(const struct mntns *ns, const char *path, int tree, struct err *e)
{
	if (mount_unstack(ns, path, REMOVE_DEAD, 1, e) < 0)
		return -1;
	if (!mount_probe(path).dead)
		return 0;

	AUTO_FD int parent = path_open_parent(path, e);
	return parent < 0 || attach(tree, parent, path, e) < 0 ? -1 : 1;
}
