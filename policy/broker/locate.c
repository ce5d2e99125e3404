/* Finds the mount that a descriptor is on, without a word to its filesystem. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/fd.h"
#include "nsutil/mount/statmount.h"
#include "nsutil/path.h"
#include "policy/broker/hearing.h"

/* The table does not list the mount that holds a chroot, so that is what one not found stands for.
 */
static int search_table(const struct hearing *h, int fd, char point[PATH_MAX], dev_t *device)
{
	/* statx() fails on a filesystem that has shut down, which must be unmounted all the same.
	 */
	int id = fd_mount_id(h->caller.proc_fd, fd);
	struct mount_table *table = id < 0 ? NULL : hearing_read_table(h);
	struct mount_place mount;

	if (!table)
		return -EIO;
	snprintf(point, PATH_MAX, "/");
	for (size_t i = 0; mount_table_entry(table, i, &mount); i++)
		if (mount.id == id) {
			snprintf(point, PATH_MAX, "%s", mount.point);
			*device = mount.layer.device;
		}
	mount_table_free(table);
	return 0;
}

int hearing_locate(struct hearing *h, int fd, const char *path, struct spot *spot)
{
	char point[PATH_MAX];
	struct statx status;

	*spot = (struct spot){ .device = 0 };
	snprintf(spot->path, sizeof spot->path, "%s", path);
	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO | STATX_UNIQUE_MOUNT_ID,
		  &status) < 0)
		status = (struct statx){ 0 };
	if ((!(status.stx_mask & STATX_UNIQUE_MOUNT_ID) ||
	     statmount_point(status.stx_mnt_id, point, &spot->device) < 0) &&
	    search_table(h, fd, point, &spot->device) < 0)
		return -EIO;

	const char *below = path_below(point, path);
	bool is_root = status.stx_attributes & STATX_ATTR_MOUNT_ROOT;

	/* A rename has moved it since it was opened. */
	if (!below || (is_root && *below))
		return -ENOENT;
	spot->point_length = point[1] ? strlen(point) : 0;
	spot->inode = is_root && (status.stx_mask & STATX_INO) ? status.stx_ino : 0;
	return 0;
}
