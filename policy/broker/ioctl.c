/* The requests of policy/ioctls.h, made on a copy of the caller's descriptor. */
#include <fcntl.h>
#include <linux/major.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include "nsutil/device.h"
#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "policy/broker/context.h"
#include "policy/ioctls.h"

enum {
	LOOP_CONTROL_MINOR = 237
};

/* A file on btrfs shows a number of its subvolume's, which is in no mount table. */
static dev_t filesystem_of(const struct syscall_context *ctx, const struct file_info *info)
{
	AUTO_MOUNT_TABLE struct mount_table *table = context_read_table(ctx);
	struct mount_place place;

	return table && mount_table_find_id(table, info->mount_id, &place) &&
			       strcmp(place.layer.fs_type, "btrfs") == 0
		       ? place.layer.device
		       : info->status.st_dev;
}

/* The same number can mean anything to another driver, so the kind of file is checked first. */
static int check_file(struct syscall_context *ctx, const struct brokered_ioctl *row, int fd,
		      const struct file_info *info)
{
	const struct stat *file = &info->status;

	switch (row->subject) {
	case IOCTL_ON_FILESYSTEM:
		if (!S_ISDIR(file->st_mode) && !S_ISREG(file->st_mode))
			break;
		return need_grant(ctx, GRANT_IOCTL, row->grant)
			       ?: need_own_filesystem(ctx, filesystem_of(ctx, info));
	case IOCTL_ON_BLOCK_DEVICE:
		if (!S_ISBLK(file->st_mode))
			break;
		/* The claim on a device that it is writing to is likely to be the caller's own. */
		if ((fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR)
			return need_device(ctx, file);
		return need_device(ctx, file) ?: need_free_device(ctx, fd, file);
	case IOCTL_ON_LOOP_DEVICE:
		if (!S_ISBLK(file->st_mode) || major(file->st_rdev) != LOOP_MAJOR)
			break;
		return need_grant(ctx, GRANT_IOCTL, row->grant) ?:
		       need_device(ctx, file) ?: need_free_device(ctx, fd, file);
	case IOCTL_ON_LOOP_CONTROL:
		if (!S_ISCHR(file->st_mode) ||
		    file->st_rdev != makedev(MISC_MAJOR, LOOP_CONTROL_MINOR))
			break;
		return need_device(ctx, file);
	}
	return -ENOTTY;
}

/* A /dev that is not the host's learns of no new device by itself. If this fails, so does the
 * caller's attempt to open the node, which names it. */
static void add_loop_node(struct syscall_context *ctx, int number)
{
	char path[64], name[32];

	snprintf(name, sizeof name, "loop%d", number);
	snprintf(path, sizeof path, "/sys/block/%s/dev", name);

	dev_t device = device_read_number(path);
	AUTO_FD int dev = open_real_path("/dev");
	if (dev >= 0 && major(device) == LOOP_MAJOR && context_has_grant(ctx, GRANT_DEVICE, name))
		mknodat(dev, name, S_IFBLK | 0600, device);
}

int perform_ioctl(struct syscall_context *ctx)
{
	const struct seccomp_data *data = &ctx->request->data;
	const struct brokered_ioctl *row = brokered_ioctl_find(data->args[1]);
	alignas(uint64_t) char argument[IOCTL_ARGUMENT_MAX] = { 0 };
	struct file_info info = { 0 };

	AUTO_FD int fd = caller_copy_fd(&ctx->caller, (int)data->args[0]);
	if (fd < 0)
		return fd;
	context_describe(ctx, "the ioctl %s", row->name);

	int result = caller_read(&ctx->caller, row->size ? data->args[2] : 0, argument, row->size) ?:
		     file_info_read(fd, &info) ?: check_file(ctx, row, fd, &info) ?: need_caller(ctx);
	if (result < 0)
		return result;

	CRASH_POINT("broker.checked");
	result = (int)result_or_errno(ioctl(fd, row->request, argument));
	if (result >= 0 && row->subject == IOCTL_ON_LOOP_CONTROL)
		add_loop_node(ctx, result);
	/* A caller that has left may be using that memory for something else. */
	if (result >= 0 && row->writes_back && context_caller_waits(ctx))
		return caller_write(&ctx->caller, data->args[2], argument, row->size) ?: result;
	return result;
}
