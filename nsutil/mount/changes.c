#include "nsutil/mount/changes.h"

#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/fanotify.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/mount/statmount.h"

/* The kernel's ABI, spelled out because older headers lack it. */
enum {
	REPORT_MOUNTS = 0x4000,
	MARK_NAMESPACE = 0x110,
	MOUNT_ATTACHED = 0x1000000,
	MOUNT_DETACHED = 0x2000000 /* a move is both */
};

struct mount_event {
	struct fanotify_event_metadata metadata;
	struct fanotify_event_info_header header;
	uint64_t id;
};

enum {
	IGNORED_MAX = 1024,
	EVENTS_AT_ONCE = 256
};

/* A mount that has been detached can no longer be asked where it was. */
struct ignored_mount {
	uint64_t id;
	char *point; /* NULL if it had gone before it was asked */
};

static int open_fanotify(const struct mntns *ns)
{
	AUTO_FD int namespace = openat(ns->proc_fd, "self/ns/mnt", O_RDONLY | O_CLOEXEC);
	AUTO_FD int fd = fanotify_init(REPORT_MOUNTS | FAN_CLOEXEC | FAN_NONBLOCK, O_RDONLY);

	if (fd < 0 || fanotify_mark(fd, FAN_MARK_ADD | MARK_NAMESPACE,
				    MOUNT_ATTACHED | MOUNT_DETACHED, namespace, NULL) < 0)
		return -1;
	return fd_take(&fd);
}

static int open_mountinfo(struct mount_changes *changes, const struct mntns *ns, struct err *e)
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
	epoll_wait(changes->fd, &edge, 1, 0);
	return 0;
}

int mount_changes_open(struct mount_changes *changes, const struct mntns *ns, struct err *e)
{
	/* statmount() gives no path as seen from another root directory. */
	changes->fd = mntns_is_foreign(ns) ? -1 : open_fanotify(ns);
	if (changes->fd < 0)
		return open_mountinfo(changes, ns, e);
	changes->ignored = calloc(IGNORED_MAX, sizeof *changes->ignored);
	return changes->ignored ? 0 : err_nomem(e);
}

static void forget(struct ignored_mount *mount)
{
	free(mount->point);
	*mount = (struct ignored_mount){ 0 };
}

static bool detach_matters(struct ignored_mount *slot, uint64_t id, mount_point_filter *matters,
			   void *arg)
{
	if (slot->id != id)
		return true;

	bool result = slot->point && matters(arg, slot->point);
	forget(slot);
	return result;
}

static bool attach_matters(struct ignored_mount *slot, uint64_t id, mount_point_filter *matters,
			   void *arg)
{
	char point[PATH_MAX];
	dev_t device;

	errno = 0;

	bool found = statmount_point(id, point, &device) == 0;
	if (found ? matters(arg, point) : errno != ENOENT)
		return true;
	forget(slot);
	slot->point = found ? strdup(point) : NULL;
	if (slot->point || !found)
		slot->id = id;
	return false;
}

static bool event_matters(struct mount_changes *changes, const struct mount_event *event,
			  mount_point_filter *matters, void *arg)
{
	struct ignored_mount *slot = &changes->ignored[event->id % IGNORED_MAX];
	bool result = false;

	if (event->metadata.mask & MOUNT_DETACHED)
		result = detach_matters(slot, event->id, matters, arg);
	if (event->metadata.mask & MOUNT_ATTACHED)
		result |= attach_matters(slot, event->id, matters, arg);
	return result;
}

static bool read_events(struct mount_changes *changes, mount_point_filter *matters, void *arg)
{
	struct mount_event events[EVENTS_AT_ONCE];
	ssize_t size = read(changes->fd, events, sizeof events);
	bool result = size < 0 && errno != EAGAIN;

	for (const struct mount_event *event = events; size > 0; event++, size -= sizeof *event) {
		/* The queue has overflowed, or the event is of a newer form. */
		if (event->metadata.event_len != sizeof *event) {
			for (size_t i = 0; i < IGNORED_MAX; i++)
				forget(&changes->ignored[i]);
			return true;
		}
		result |= event_matters(changes, event, matters, arg);
	}
	return result;
}

bool mount_changes_drain(struct mount_changes *changes, mount_point_filter *matters, void *arg)
{
	struct epoll_event event;

	if (changes->ignored)
		return read_events(changes, matters, arg);
	return epoll_wait(changes->fd, &event, 1, 0) != 0;
}

void mount_changes_close(struct mount_changes *changes)
{
	for (size_t i = 0; changes->ignored && i < IGNORED_MAX; i++)
		forget(&changes->ignored[i]);
	free(changes->ignored);
	changes->ignored = NULL;
	fd_close(&changes->fd);
	fd_close(&changes->mountinfo_fd);
}
