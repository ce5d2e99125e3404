#include "nsutil/mount/users.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nsutil/dir.h"
#include "nsutil/fd.h"
#include "nsutil/path.h"

struct user_scan {
	const char *path;
	struct user_search search;
	ino_t last_namespace; /* whose mounts were read */
};

/* `name` is one of /proc's links. */
static bool leads_into_mount(const struct user_scan *scan, int dir, const char *name)
{
	char text[PATH_MAX] = "";
	struct statx status;

	if (readlinkat(dir, name, text, sizeof text - 1) < 0 || *text != '/' ||
	    (!scan->search.whole_disk && !path_below(scan->path, text)))
		return false;
	/* A filesystem that has failed does not tell its device, but its path has told enough. */
	if (statx(dir, name, AT_STATX_DONT_SYNC, 0, &status) < 0)
		return !scan->search.whole_disk;
	return makedev(status.stx_dev_major, status.stx_dev_minor) == scan->search.device;
}

static bool has_file_open(const struct user_scan *scan, int process)
{
	bool open = leads_into_mount(scan, process, "cwd") ||
		    leads_into_mount(scan, process, "exe") ||
		    leads_into_mount(scan, process, "root");
	AUTO_DIR DIR *fds = open ? NULL : dir_open(process, "fd", 0);

	for (const char *name; fds && !open && (name = dir_next(fds));)
		open = leads_into_mount(scan, dirfd(fds), name);
	return open;
}

/* The processes of a container mostly follow one another, and the first of them will do. */
static bool has_mount(struct user_scan *scan, int process)
{
	struct stat namespace;
	char number[32];
	struct err e;

	if (!scan->search.whole_disk || fstatat(process, "ns/mnt", &namespace, 0) < 0 ||
	    namespace.st_ino == scan->last_namespace)
		return false;
	scan->last_namespace = namespace.st_ino;
	snprintf(number, sizeof number, " %u:%u /", major(scan->search.device),
		 minor(scan->search.device));

	AUTO_FREE char *mounts = file_read(process, "mountinfo", INT_MAX, NULL, &e);
	return mounts && strstr(mounts, number);
}

static void describe(struct mount_user *user, int process)
{
	struct err e;
	AUTO_FREE char *command = file_read(process, "comm", 64, NULL, &e);
	AUTO_FREE char *cgroups = file_read(process, "cgroup", 1 << 16, NULL, &e);

	if (command)
		snprintf(user->command, sizeof user->command, "%.*s", (int)strcspn(command, "\n"),
			 command);
	for (char *rest = cgroups, *line; (line = strsep(&rest, "\n"));)
		if (strrchr(line, '/') && strlen(path_last_name(line)) > strlen(user->container))
			snprintf(user->container, sizeof user->container, "%s",
				 path_last_name(line));
}

int mount_users_find(const struct mntns *ns, const char *path, struct user_search search,
		     struct mount_users *found, struct err *e)
{
	struct user_scan scan = { .path = path, .search = search };
	AUTO_DIR DIR *processes = dir_open(ns->proc_fd, ".", 0);

	if (!processes)
		return err_sys(e, "cannot list the processes");
	*found = (struct mount_users){ .count = 0 };
	for (pid_t pid; found->count < MOUNT_USERS_MAX && (pid = dir_next_pid(processes));) {
		struct mount_user user = { .pid = pid };
		char name[16];

		snprintf(name, sizeof name, "%d", pid);

		AUTO_FD int process = openat(ns->proc_fd, name, O_PATH | O_CLOEXEC);
		user.has_mount = process >= 0 && !search.only_files && has_mount(&scan, process);
		if (user.has_mount || (process >= 0 && has_file_open(&scan, process))) {
			describe(&user, process);
			found->list[found->count++] = user;
		}
	}
	return 0;
}
