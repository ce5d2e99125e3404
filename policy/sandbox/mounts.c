#include "policy/sandbox/mounts.h"

#include <fcntl.h>
#include <sys/mount.h>

#include "nsutil/fd.h"

#ifndef MOVE_MOUNT_SET_GROUP
#define MOVE_MOUNT_SET_GROUP 0x100
#endif

int sandbox_restrict(int dir, const char *path, unsigned flags, uint64_t attributes, struct err *e)
{
	struct mount_attr change = { .attr_set = attributes, .propagation = MS_PRIVATE };

	if (mount_setattr(dir, path, flags | AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
			  &change, sizeof change) < 0)
		return err_sys(e, "cannot restrict the mount at '%s'", path);
	return 0;
}

int sandbox_clone(int dir, const char *path, unsigned flags, uint64_t attributes, struct err *e)
{
	AUTO_FD int mount = open_tree(
		dir, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_SYMLINK_NOFOLLOW | flags);

	if (mount < 0)
		return err_sys(e, "cannot bind '%s'", path);
	return sandbox_restrict(mount, "", flags, attributes, e) < 0 ? -1 : fd_take(&mount);
}

int sandbox_tmpfs(uint64_t attributes, struct err *e)
{
	AUTO_FD int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
	int mount = -1;

	if (context >= 0 && fsconfig(context, FSCONFIG_SET_STRING, "mode", "755", 0) == 0 &&
	    fsconfig(context, FSCONFIG_SET_STRING, "size", "1m", 0) == 0 &&
	    fsconfig(context, FSCONFIG_SET_STRING, "source", "nssup", 0) == 0 &&
	    fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0)
		mount = fsmount(context, FSMOUNT_CLOEXEC, attributes);
	return mount < 0 ? err_sys(e, "cannot make a tmpfs") : mount;
}

int sandbox_attach(int mount, int dir, const char *path, struct err *e)
{
	AUTO_FD int owned = mount;

	if (owned >= 0 && move_mount(owned, "", dir, path, MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return err_sys(e, "cannot mount on '%s'", path);
	return owned < 0 ? -1 : 0;
}

int sandbox_overmount(const struct mount_table *table, int mount, const char *path, struct err *e)
{
	AUTO_FD int owned = mount;
	struct mount_place place;

	if (owned < 0)
		return -1;
	if (!mount_table_place(table, path, &place))
		return err_set(e, ERR_STATE, 0, "the mount table does not show where '%s' lies",
			       path);
	if (!place.peer_group)
		return sandbox_attach(fd_take(&owned), AT_FDCWD, path, e);

	/* The roots may be on this same mount, so it leaves its peers only for a moment. A clone
	 * keeps its place among them. */
	AUTO_FD int beneath = open(place.point, O_PATH | O_CLOEXEC);
	AUTO_FD int peer =
		open_tree(beneath, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
	if (peer < 0)
		return err_sys(e, "cannot bind '%s'", place.point);
	if (sandbox_restrict(beneath, "", 0, 0, e) < 0 ||
	    sandbox_attach(fd_take(&owned), AT_FDCWD, path, e) < 0)
		return -1;
	if (move_mount(peer, "", beneath, "",
		       MOVE_MOUNT_SET_GROUP | MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) <
	    0)
		return err_sys(e, "cannot share '%s' again", place.point);
	return 0;
}

bool sandbox_is_visible(const struct mount_table *table, const struct mount_place *mount)
{
	struct mount_place top;

	return mount_table_place(table, mount->point, &top) && top.point == mount->point;
}
