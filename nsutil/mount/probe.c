#include "nsutil/mount/probe.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include "nsutil/child.h"
#include "nsutil/fd.h"
#include "nsutil/path.h"

#define FUSE_CONNECTIONS "/sys/fs/fuse/connections"

static bool means_failure(int error)
{
	return error == ENOTCONN || error == ECONNABORTED || error == EIO || error == ESTALE ||
	       error == EHOSTDOWN || error == ENODEV || error == ESHUTDOWN;
}

/* A shut-down ext4 answers all else from memory. */
static bool reads_attributes(int fd, const struct statfs *usage)
{
	if (usage->f_type != EXT4_SUPER_MAGIC)
		return true;

	AUTO_FD int dir = openat(fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return dir >= 0 && fgetxattr(dir, "user.nssup.probe", NULL, 0) >= 0;
}

/* When the kernel ends a connection it sets this limit to UINT_MAX. A daemon's has 16 bits. */
static bool has_ended(int connections, unsigned number)
{
	char name[48];
	struct err e;

	snprintf(name, sizeof name, "%u/max_background", number);

	AUTO_FREE char *limit = file_read(connections, name, 32, NULL, &e);
	return limit && strtoul(limit, NULL, 10) == UINT_MAX;
}

/* For a child, without the mount API of Linux 5.2. If the mount fails, one may be there already. */
static int check_in_own_namespace(const void *number)
{
	if (unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0)
		mount("fusectl", FUSE_CONNECTIONS, "fusectl", 0, NULL);

	AUTO_FD int connections = open(FUSE_CONNECTIONS, O_PATH | O_CLOEXEC);
	return !has_ended(connections, *(const unsigned *)number);
}

static bool daemon_is_gone(int fd)
{
	/* Kept, since to unmount even a detached mount takes milliseconds. */
	static int connections = -1;
	struct statx status;

	/* With no field asked for, it sends no request. */
	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) < 0)
		return false;

	unsigned number = status.stx_dev_major << 20 | status.stx_dev_minor;
	AUTO_FD int context = connections < 0 ? fsopen("fusectl", FSOPEN_CLOEXEC) : -1;
	if (context >= 0 && fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0)
		connections = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
	return connections >= 0 ? has_ended(connections, number)
				: child_run(check_in_own_namespace, &number) == 0;
}

struct mount_probe mount_probe(const char *path)
{
	struct statfs usage;
	struct stat status;
	struct err e;

	AUTO_FD int parent = path_open_parent(path, &e);
	if (parent < 0)
		return (struct mount_probe){ 0 };

	/* statfs() is never answered from a cache; a shut-down XFS shows only in stat(). */
	AUTO_FD int fd = openat(parent, path_last_name(path), O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if ((fd >= 0 && fstatfs(fd, &usage) == 0 && fstat(fd, &status) == 0 &&
	     reads_attributes(fd, &usage)) ||
	    !means_failure(errno))
		return (struct mount_probe){ 0 };

	/* A request that was under way when the daemon died gets the other of the two. */
	int error = errno == ECONNABORTED ? ENOTCONN : errno;
	bool gone = error == ENOTCONN && daemon_is_gone(fd);
	return (struct mount_probe){ error, gone, gone };
}
