#include "nsutil/container.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/kernel.h"
#include "nsutil/path.h"

bool pidfd_has_ended(int pid_fd, int ms)
{
	struct pollfd process = { .fd = pid_fd, .events = POLLIN };

	return TEMP_FAILURE_RETRY(poll(&process, 1, ms)) > 0;
}

/* /proc may belong to another process namespace than ours, and know the process by another id. */
static int open_process_dir(const struct mntns *ns, struct err *e)
{
	static const char key[] = "\nPid:";
	char name[32];

	snprintf(name, sizeof name, "self/fdinfo/%d", ns->pid_fd);

	AUTO_FREE char *info = file_read(ns->proc_fd, name, 4096, NULL, e);
	if (!info)
		return -1;

	const char *line = strstr(info, key);
	snprintf(name, sizeof name, "%ld", line ? strtol(line + strlen(key), NULL, 10) : -1);

	int dir = openat(ns->proc_fd, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return dir < 0 ? err_sys(e, "cannot find it in /proc") : dir;
}

static int open_parts(struct mntns *ns, struct err *e)
{
	CRASH_POINT("container.pinned");
	ns->process_fd = open_process_dir(ns, e);
	if (ns->process_fd < 0)
		return -1;
	ns->ns_fd = openat(ns->process_fd, "ns/mnt", O_RDONLY | O_CLOEXEC);
	if (ns->ns_fd >= 0)
		ns->root_fd = openat(ns->process_fd, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (ns->root_fd < 0) {
		err_fill(e, ERR_STATE, errno, "cannot open its mount namespace and root");
		return e->sys == EACCES ? err_hint(e, "run nssup as root, on the host") : -1;
	}
	/* A kernel without user namespaces has no such entry. */
	if (faccessat(ns->proc_fd, "self/ns/user", F_OK, 0) < 0 ||
	    path_same_file(ns->process_fd, "ns/user", ns->proc_fd, "self/ns/user"))
		return 0;
	ns->uids = idmap_read(ns->process_fd, "uid_map", e);
	ns->gids = ns->uids ? idmap_read(ns->process_fd, "gid_map", e) : NULL;
	ns->root_uid = idmap_root(ns->uids);
	ns->root_gid = idmap_root(ns->gids);
	return ns->gids ? 0 : -1;
}

int container_open(struct mntns *ns, pid_t pid, struct err *e)
{
	*ns = MNTNS_CLOSED;
	if (kernel_require(KERNEL_PIDFD_OPEN | KERNEL_PIDFD_SEND_SIGNAL | KERNEL_OPENAT2, e) < 0)
		return err_wrap(e, "cannot enter process %d", pid);
	if (mntns_open_own(ns, e) < 0)
		return -1;
	ns->pid = pid;
	ns->pid_fd = pidfd_open(pid, 0);

	int result =
		ns->pid_fd < 0 ? err_set(e, ERR_STATE, errno, "cannot open it") : open_parts(ns, e);
	if (ns->pid_fd >= 0 && pidfd_has_ended(ns->pid_fd, 0))
		result = err_set(e, ERR_STATE, 0, "it has ended");
	if (result == 0)
		return 0;
	mntns_close(ns);
	return err_wrap(e, "cannot enter process %d", pid);
}

int container_use_rootfs(struct mntns *ns, const char *rootfs, struct err *e)
{
	if (path_same_file(ns->root_fd, "", AT_FDCWD, rootfs))
		return 1;

	AUTO_FD int mounted = path_open_in_root(ns->root_fd, rootfs, O_PATH | O_DIRECTORY);
	if (mounted < 0 || !path_same_file(mounted, "", AT_FDCWD, rootfs))
		return err_set(e, ERR_STATE, mounted < 0 ? errno : 0,
			       "process %d is not in the container whose root is '%s'", ns->pid,
			       rootfs);
	fd_close(&ns->root_fd);
	ns->root_fd = fd_take(&mounted);
	return 0;
}

int container_check_apart(const struct mntns *ns, struct err *e)
{
	if (path_same_file(ns->ns_fd, "", ns->proc_fd, "self/ns/mnt"))
		return err_set(e, ERR_INVALID, 0,
			       "process %d is in nssup's own mount namespace, not in a container's",
			       ns->pid);
	return 0;
}

int container_translate(const struct mntns *ns, struct ownership_spec *spec, struct err *e)
{
	bool owner = !spec->has_owner || idmap_translate(ns->uids, &spec->owner);

	if (owner && (!spec->has_group || idmap_translate(ns->gids, &spec->group)))
		return 0;
	return err_set(e, ERR_INVALID, 0, "the container's user namespace has no %s %u",
		       owner ? "group" : "user", owner ? spec->group : spec->owner);
}
