#include "nsutil/mount/probe.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/device.h"
#include "nsutil/fd.h"
#include "nsutil/mount/fuse.h"
#include "nsutil/path.h"

#define FUSE_CONNECTIONS "/sys/fs/fuse/connections"
#define ABSENT_ATTRIBUTE "user.nssup.probe"

static bool ext4_has_had_errors(dev_t device)
{
	char path[NAME_MAX + 32], name[NAME_MAX + 1];
	struct err ignored;

	if (!device_name(&(struct stat){ .st_mode = S_IFBLK, .st_rdev = device }, name))
		return false;
	snprintf(path, sizeof path, "/sys/fs/ext4/%s/errors_count", name);

	AUTO_FREE char *count = file_read(AT_FDCWD, path, 32, NULL, &ignored);
	return count && strcmp(count, "0\n") != 0;
}

/* A shut-down ext4 answers all else from memory. On some kernels, Debian 12's among them, one whose
 * journal has aborted shows only in a write. This one changes nothing, but would wait for a thaw,
 * so it is tried only after an error. Returns 0 or an errno. */
static int probe_ext4(int fd, const struct statfs *usage, dev_t device)
{
	AUTO_FD int dir = openat(fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if ((dir < 0 || fgetxattr(dir, ABSENT_ATTRIBUTE, NULL, 0) < 0) && errno == EIO)
		return EIO;
	if (dir < 0 || (usage->f_flags & ST_RDONLY) || !ext4_has_had_errors(device))
		return 0;
	return fremovexattr(dir, ABSENT_ATTRIBUTE) < 0 && (errno == EROFS || errno == EIO) ? errno
											   : 0;
}

/* For a child, without the mount API of Linux 5.2. If the mount fails, one may be there already. */
static int check_in_own_namespace(const void *device)
{
	if (unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0)
		mount("fusectl", FUSE_CONNECTIONS, "fusectl", 0, NULL);

	AUTO_FD int connections = open(FUSE_CONNECTIONS, O_PATH | O_CLOEXEC);
	return fuse_connection_state(connections, *(const dev_t *)device);
}

/* With no field asked for, statx() sends no request. */
dev_t mount_device_of(int fd)
{
	struct statx status;

	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) < 0)
		return 0;
	return makedev(status.stx_dev_major, status.stx_dev_minor);
}

/* No errno tells that it has ended: a daemon that has lost its servers may answer ENOTCONN too. */
static enum fuse_connection connection_of(int fd)
{
	dev_t device = mount_device_of(fd);

	if (!device)
		return FUSE_CONNECTION_UNKNOWN;

	int connections = fuse_connections_kept();
	if (connections >= 0)
		return fuse_connection_state(connections, device);

	int ended = child_run(check_in_own_namespace, &device);
	return ended >= 0 && WIFEXITED(ended) ? WEXITSTATUS(ended) : FUSE_CONNECTION_UNKNOWN;
}

/* These keep a removed directory's inode for as long as it is mounted, and count its links. */
static bool is_removed(const struct statfs *usage, const struct stat *status)
{
	return status->st_nlink == 0 &&
	       (usage->f_type == EXT4_SUPER_MAGIC || usage->f_type == XFS_SUPER_MAGIC ||
		usage->f_type == BTRFS_SUPER_MAGIC || usage->f_type == TMPFS_MAGIC);
}

static enum probe_finding interpret(int error, enum fuse_connection connection, bool answered)
{
	if (connection == FUSE_CONNECTION_ENDED)
		return PROBE_DAEMON_GONE;
	switch (error) {
	case ESTALE:
	case ENOENT: /* SMB's word for it */
		return connection == FUSE_CONNECTION_OPEN ? PROBE_FAILING : PROBE_STALE;
	case EIO:
	case ENODEV:
	case ENXIO:
	case ESHUTDOWN:
	case EUCLEAN:
	case EBADMSG:
		return connection == FUSE_CONNECTION_OPEN ? PROBE_FAILING : PROBE_IO_ERROR;
	case ENOTCONN:
	case ECONNABORTED:
	case ECONNREFUSED:
	case ECONNRESET:
	case EHOSTDOWN:
	case EHOSTUNREACH:
	case ENETDOWN:
	case ENETUNREACH:
	case ETIMEDOUT:
	case EAGAIN:
	case EKEYEXPIRED:
	case ENOKEY:
		return PROBE_UNREACHABLE;
	case ENOMEM:
	case EMFILE:
	case ENFILE:
	case EINTR:
		return PROBE_INCONCLUSIVE;
	case ENOSYS:
	case EOPNOTSUPP:
		return PROBE_WORKS;
	case EACCES:
	case EPERM: /* It may serve its workloads, and not root. */
		return answered || connection == FUSE_CONNECTION_OPEN ? PROBE_WORKS : PROBE_FAILING;
	default:
		return PROBE_FAILING;
	}
}

static struct mount_probe found(enum probe_finding finding, int error)
{
	return (struct mount_probe){ finding, finding == PROBE_WORKS ? 0 : error,
				     finding >= PROBE_IO_ERROR };
}

struct mount_probe mount_probe_fd(int fd)
{
	struct statfs usage = { 0 };
	struct stat status;

	/* statfs() is never answered from a cache; a shut-down XFS shows only in stat(). */
	if (fd >= 0 && fstatfs(fd, &usage) == 0 && fstat(fd, &status) == 0) {
		if (is_removed(&usage, &status))
			return found(PROBE_STALE, ESTALE);
		if (usage.f_type == FUSE_SUPER_MAGIC && usage.f_namelen == PAUSED_NAME_MAX)
			return found(PROBE_UNREACHABLE, ENOTCONN);
		errno = usage.f_type == EXT4_SUPER_MAGIC ? probe_ext4(fd, &usage, status.st_dev)
							 : 0;
		if (errno != EIO)
			return found(errno ? PROBE_READ_ONLY : PROBE_WORKS, errno);
	}

	/* A request that was under way when a daemon died gets the other of the two. */
	int error = errno == ECONNABORTED ? ENOTCONN : errno;
	/* So Ceph answers a client that it has evicted. */
	if (error == EACCES && usage.f_type == CEPH_SUPER_MAGIC)
		return found(PROBE_IO_ERROR, error);
	return found(interpret(error, connection_of(fd), usage.f_type != 0), error);
}

struct mount_probe mount_probe(const char *path)
{
	struct err e;

	AUTO_FD int parent = path_open_parent(path, &e);
	if (parent < 0)
		return found(PROBE_INCONCLUSIVE, e.sys);

	AUTO_FD int fd = openat(parent, path_last_name(path), O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0 && errno == ENOENT)
		return found(PROBE_INCONCLUSIVE, errno);
	return mount_probe_fd(fd);
}
