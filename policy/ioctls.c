#include "policy/ioctls.h"

#include <linux/btrfs.h>
#include <linux/fs.h>
#include <linux/loop.h>
#include <string.h>

/* No header of the kernel's exports these two. */
struct xfs_growfs_data {
	uint64_t newblocks;
	uint32_t imaxpct;
};
#define XFS_IOC_FSGROWFSDATA _IOW('X', 110, struct xfs_growfs_data)
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t)

#define REQUEST(name, subject) name, IOCTL_ON_##subject, #name

const struct brokered_ioctl brokered_ioctls[] = {
	{ REQUEST(EXT4_IOC_RESIZE_FS, FILESYSTEM), "grow", sizeof(uint64_t), false },
	{ REQUEST(XFS_IOC_FSGROWFSDATA, FILESYSTEM), "grow", sizeof(struct xfs_growfs_data),
	  false },
	{ REQUEST(BTRFS_IOC_RESIZE, FILESYSTEM), "grow", sizeof(struct btrfs_ioctl_vol_args),
	  false },
	/* btrfs(8) lists the devices first. It shows nothing that the plugin cannot read on them.
	 */
	{ REQUEST(BTRFS_IOC_TREE_SEARCH, FILESYSTEM), "grow",
	  sizeof(struct btrfs_ioctl_search_args), true },
	{ REQUEST(FIFREEZE, FILESYSTEM), "freeze", 0, false },
	{ REQUEST(FITHAW, FILESYSTEM), "freeze", 0, false },
	{ REQUEST(FITRIM, FILESYSTEM), "trim", sizeof(struct fstrim_range), true },
	{ REQUEST(LOOP_SET_CAPACITY, LOOP_DEVICE), "loop-capacity", 0, false },
	/* mkfs.xfs fails without these two. */
	{ REQUEST(BLKBSZSET, BLOCK_DEVICE), NULL, sizeof(int), false },
	{ REQUEST(BLKFLSBUF, BLOCK_DEVICE), NULL, 0, false },
	{ REQUEST(LOOP_CTL_GET_FREE, LOOP_CONTROL), NULL, 0, false },
	{ .name = NULL },
};

const struct brokered_ioctl *brokered_ioctl_find(uint64_t request)
{
	for (const struct brokered_ioctl *row = brokered_ioctls; row->name; row++)
		if (row->request == (uint32_t)request)
			return row;
	return NULL;
}

bool brokered_ioctl_is_grant(const char *name)
{
	for (const struct brokered_ioctl *row = brokered_ioctls; row->name; row++)
		if (row->grant && strcmp(row->grant, name) == 0)
			return true;
	return false;
}
