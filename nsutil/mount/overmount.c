#include "nsutil/mount/overmount.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/kernel.h"
#include "nsutil/mount/probe.h"
#include "nsutil/mount/unstack.h"
#include "nsutil/path.h"

#ifndef MOVE_MOUNT_BENEATH
#define MOVE_MOUNT_BENEATH 0x200
#endif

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

int mount_attach(const char *path, int tree, struct err *e)
{
	AUTO_FD int parent = path_open_parent(path, e);

	return parent < 0 ? -1 : attach(tree, parent, path, e);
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

int mount_stop_propagation(const char *path, struct err *e)
{
	struct mount_attr leave = { .propagation = MS_SLAVE };
	/* A runtime in this namespace refuses a private mount to a container that asks for rslave.
	 */
	struct mount_attr share = { .propagation = MS_SHARED };
	const char *name = path_last_name(path);

	AUTO_FD int parent = path_open_parent(path, e);
	if (parent < 0)
		return -1;
	if (mount_setattr(parent, name, AT_SYMLINK_NOFOLLOW, &leave, sizeof leave) < 0 ||
	    mount_setattr(parent, name, AT_SYMLINK_NOFOLLOW, &share, sizeof share) < 0)
		return err_sys(e, "cannot change the propagation of '%s'", path);
	return 0;
}

int mount_clone(const char *source, unsigned attributes, struct err *e)
{
	struct mount_attr attr = { .attr_set = attributes, .propagation = MS_PRIVATE };

	if (attributes & MOUNT_ATTR__ATIME)
		attr.attr_clr = MOUNT_ATTR__ATIME;

	AUTO_FD int parent = path_open_parent(source, e);
	AUTO_FD int tree = parent < 0 ? -1 : clone_with(parent, source, &attr, e);
	struct statx status;

	/* Mounted on a file, a symlink would lead whoever binds that file anywhere. */
	if (tree >= 0 &&
	    statx(tree, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status) == 0 &&
	    S_ISLNK(status.stx_mode))
		return err_set(e, ERR_INVALID, 0, "'%s' is a symbolic link", source);
	return fd_take(&tree);
}

int mount_replace(const char *path, int tree, struct err *e)
{
	const char *name = path_last_name(path);

	AUTO_FD int parent = path_open_parent(path, e);
	if (parent < 0)
		return -1;

	bool beneath = move_mount(tree, "", parent, name,
				  MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_BENEATH) == 0;
	CRASH_POINT("replace.between");
	if (fchdir(parent) < 0 || umount2(name, UMOUNT_NOFOLLOW | MNT_DETACH) < 0)
		return err_sys(e, "cannot unmount '%s'", path);
	return beneath ? 0 : attach(tree, parent, path, e);
}

int mount_overmount(const struct mntns *ns, const char *path, unsigned anchor, int tree,
		    struct err *e)
{
	if (mount_unstack(ns, path, REMOVE_DEAD, anchor, e) < 0)
		return -1;
	if (!mount_probe(path).dead)
		return 0;
	if (mount_attach(path, tree, e) == 0)
		return 1;
	/* Nothing can be mounted on a directory that has been removed. */
	return (e->sys == ENOENT || e->sys == ESTALE) && mount_replace(path, tree, e) == 0 ? 1 : -1;
}

/* A remount that changes nothing does that. */
int mount_shrink(const char *path, struct err *e)
{
	AUTO_FD int parent = path_open_parent(path, e);
	if (parent < 0)
		return -1;

	AUTO_FD int context =
		fspick(parent, path_last_name(path), FSPICK_CLOEXEC | FSPICK_SYMLINK_NOFOLLOW);
	if (context < 0 || fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) < 0)
		return err_sys(e, "cannot remount '%s'", path);
	return 0;
}
