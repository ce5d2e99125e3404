#include "nsutil/mount/changes.h"

#include <sys/epoll.h>

#include "nsutil/fd.h"

int mount_changes_open(struct mount_changes *changes, const struct mntns *ns, struct err *e)
{
	/* The file is always readable, and wakes its pollers at each change. */
	struct epoll_event edge = { .events = EPOLLIN | EPOLLET };

	changes->fd = epoll_create1(EPOLL_CLOEXEC);
	changes->mountinfo_fd = mntns_open_mountinfo(ns, e);
	if (changes->mountinfo_fd < 0)
		return -1;
	if (changes->fd < 0 ||
	    epoll_ctl(changes->fd, EPOLL_CTL_ADD, changes->mountinfo_fd, &edge) < 0)
		return err_sys(e, "cannot watch the mount table");
	mount_changes_drain(changes);
	return 0;
}

void mount_changes_drain(const struct mount_changes *changes)
{
	struct epoll_event event;

	epoll_wait(changes->fd, &event, 1, 0);
}

void mount_changes_close(struct mount_changes *changes)
{
	fd_close(&changes->fd);
	fd_close(&changes->mountinfo_fd);
}
