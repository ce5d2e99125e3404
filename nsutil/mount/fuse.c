#include "nsutil/mount/fuse.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/path.h"

int fuse_connections_open(void)
{
	AUTO_FD int context = fsopen("fusectl", FSOPEN_CLOEXEC);

	if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return -1;
	return fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
}

/* To unmount even a detached mount takes milliseconds. */
int fuse_connections_kept(void)
{
	static int connections = -1;

	return connections >= 0 ? connections : (connections = fuse_connections_open());
}

int fuse_connection_open(int connections, dev_t device)
{
	char name[48];

	snprintf(name, sizeof name, "%u/max_background", major(device) << 20 | minor(device));
	return openat(connections, name, O_RDONLY | O_CLOEXEC);
}

/* When the kernel ends a connection it sets this limit to UINT_MAX. A daemon's has 16 bits. */
enum fuse_connection fuse_connection_read(int fd)
{
	char limit[16] = "";

	if (fd < 0 || read(fd, limit, sizeof limit - 1) < 0)
		return FUSE_CONNECTION_UNKNOWN;
	return strtoul(limit, NULL, 10) == UINT_MAX ? FUSE_CONNECTION_ENDED : FUSE_CONNECTION_OPEN;
}

enum fuse_connection fuse_connection_state(int connections, dev_t device)
{
	AUTO_FD int fd = fuse_connection_open(connections, device);

	return fuse_connection_read(fd);
}

int fuse_closes_open(const struct mntns *ns, struct err *e)
{
	AUTO_FD int device = mntns_is_foreign(ns)
				     ? path_open_in_root(ns->root_fd, "/dev/fuse", O_PATH)
				     : open("/dev/fuse", O_PATH | O_CLOEXEC);
	AUTO_FD int fd = device < 0 ? -1 : inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
	char path[48];

	snprintf(path, sizeof path, "/proc/self/fd/%d", device);
	if (fd < 0 || inotify_add_watch(fd, path, IN_CLOSE_WRITE) < 0)
		return err_sys(e, "cannot watch '/dev/fuse'");
	return fd_take(&fd);
}

void fuse_closes_drain(int fd)
{
	struct inotify_event events[16];

	while (read(fd, events, sizeof events) == sizeof events)
		;
}
