/* Finds the mount that a descriptor is on, without a request to its filesystem. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "nsutil/fd.h"
#include "nsutil/mount/statmount.h"
#include "nsutil/path.h"
#include "policy/broker/context.h"

/* A mount that the table does not list is the one that holds a chroot. */
static int search_table(const struct syscall_context *ctx, int fd, char point[PATH_MAX],
			dev_t *device)
{
	/* statx() fails on a filesystem that has shut down, which must still be unmounted. */
	int id = fd_mount_id(ctx->caller.proc_fd, fd);
	AUTO_MOUNT_TABLE struct mount_table *table = id < 0 ? NULL : context_read_table(ctx);
	struct mount_place mount;

	if (!table)
		return -EIO;
	snprintf(point, PATH_MAX, "/");
	for (size_t i = 0; mount_table_entry(table, i, &mount); i++)
		if (mount.id == id) {
			snprintf(point, PATH_MAX, "%s", mount.point);
			*device = mount.layer.device;
		}
	return 0;
}

int context_locate(struct syscall_context *ctx, int fd, const char *path, struct location *where)
{
	char point[PATH_MAX];
	struct statx status;

	*where = (struct location){ .device = 0 };
	snprintf(where->path, sizeof where->path, "%s", path);
	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO | STATX_UNIQUE_MOUNT_ID,
		  &status) < 0)
		status = (struct statx){ 0 };
	if ((!(status.stx_mask & STATX_UNIQUE_MOUNT_ID) ||
	     statmount_point(status.stx_mnt_id, point, &where->device) < 0) &&
	    search_table(ctx, fd, point, &where->device) < 0)
		return -EIO;

	const char *below = path_below(point, path);
	bool is_root = status.stx_attributes & STATX_ATTR_MOUNT_ROOT;

	/* A rename has moved it since it was opened. */
	if (!below || (is_root && *below))
		return -ENOENT;
	where->point_length = point[1] ? strlen(point) : 0;
	where->inode = is_root && (status.stx_mask & STATX_INO) ? status.stx_ino : 0;
	where->subvolume = makedev(status.stx_dev_major, status.stx_dev_minor);
	return 0;
}
