#include "nsutil/mount/binds.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nsutil/dir.h"
#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/hash.h"
#include "nsutil/mount/table.h"
#include "nsutil/mount/users.h"

struct hash_list {
	uint64_t *items;
	size_t count;
};

struct bind_scan {
	const struct bind_search *search;
	int proc_fd;
	struct hash_list own_points; /* of mount_table_point_hash() */
	struct hash_list views;      /* of view_of(), for each that has been read */
};

static bool is_listed(const uint64_t *items, size_t count, uint64_t hash)
{
	for (size_t i = 0; i < count; i++)
		if (items[i] == hash)
			return true;
	return false;
}

static int list_add(struct hash_list *list, uint64_t hash, struct err *e)
{
	uint64_t *items = reallocarray(list->items, list->count + 1, sizeof *items);

	if (!items)
		return err_nomem(e);
	list->items = items;
	items[list->count++] = hash;
	return 0;
}

/* Whether the path, or a directory above it, has one of the hashes. */
static bool lies_in(const char *path, size_t length, const uint64_t *hashes, size_t count)
{
	uint64_t hash = HASH_START;

	for (size_t i = 0; i < length; hash = hash_bytes(hash, path + i++, 1))
		if (path[i] == '/' && is_listed(hashes, count, hash))
			return true;
	return is_listed(hashes, count, hash);
}

static bool shows_volume(const struct bind_search *search, const struct mount_place *mount)
{
	struct mount_directory shown =
		mount_directory(mount->layer.fs_type, mount->source, mount->root);

	for (unsigned i = 0; i < search->directory_count; i++) {
		const struct shown_directory *sought = &search->directories[i];

		if (sought->device == mount->layer.device &&
		    (sought->hash == mount_whole_root_hash() ||
		     lies_in(shown.text, shown.length, &sought->hash, 1)))
			return true;
	}
	return false;
}

/* Far cheaper than parsing a table. */
static bool mentions_device(const struct bind_search *search, const char *mountinfo)
{
	char number[32];

	for (unsigned i = 0; i < search->directory_count; i++) {
		dev_t device = search->directories[i].device;

		snprintf(number, sizeof number, " %u:%u ", major(device), minor(device));
		if (strstr(mountinfo, number))
			return true;
	}
	return false;
}

/* A thread that is ending has no namespace, and its table gives EINVAL. */
static bool has_ended(int error)
{
	return error == ENOENT || error == ESRCH || error == EINVAL;
}

/* Threads have the same table if they have the same namespace and root. 0 if that is not known. */
static uint64_t view_of(int proc_fd, pid_t thread)
{
	char name[32], root[PATH_MAX];
	struct stat namespace;

	snprintf(name, sizeof name, "%d/ns/mnt", thread);
	if (fstatat(proc_fd, name, &namespace, 0) < 0)
		return 0;
	snprintf(name, sizeof name, "%d/root", thread);

	ssize_t length = readlinkat(proc_fd, name, root, sizeof root);
	uint64_t hash = hash_bytes(HASH_START, &namespace.st_ino, sizeof namespace.st_ino);
	return length < 0 ? 0 : hash_bytes(hash, root, length);
}

static char *read_mountinfo(int proc_fd, pid_t thread, struct err *e)
{
	char name[32];

	snprintf(name, sizeof name, "%d/mountinfo", thread);
	return file_read(proc_fd, name, INT_MAX, NULL, e);
}

static pid_t visit_thread(struct bind_scan *scan, pid_t thread, struct err *e)
{
	const struct hash_list *own = &scan->own_points;
	uint64_t view = view_of(scan->proc_fd, thread);
	struct mount_place mount;

	if (view && is_listed(scan->views.items, scan->views.count, view))
		return 0;

	AUTO_FREE char *text = read_mountinfo(scan->proc_fd, thread, e);
	if (!text)
		return has_ended(e->sys) ? 0 : -1;
	if (view && list_add(&scan->views, view, e) < 0)
		return -1;
	if (!mentions_device(scan->search, text))
		return 0;

	AUTO_MOUNT_TABLE struct mount_table *table = mount_table_from_text(text, e);
	if (!table)
		return -1;
	for (size_t i = 0; mount_table_entry(table, i, &mount); i++)
		if (shows_volume(scan->search, &mount) &&
		    !is_listed(own->items, own->count, mount_table_point_hash(table, i)))
			return thread;
	return 0;
}

typedef pid_t visit_fn(struct bind_scan *scan, pid_t pid, struct err *e);

static pid_t visit_each(struct bind_scan *scan, const char *name, visit_fn *visit, struct err *e)
{
	AUTO_DIR DIR *dir = dir_open(scan->proc_fd, name, 0);
	pid_t found = 0;

	if (!dir)
		return has_ended(errno) ? 0 : err_sys(e, "cannot list the processes");
	for (pid_t pid; found == 0 && (pid = dir_next_pid(dir));)
		found = visit(scan, pid, e);
	return found;
}

/* For `docker cp`, one thread of dockerd has a namespace of its own. */
static pid_t visit_process(struct bind_scan *scan, pid_t pid, struct err *e)
{
	char name[32];

	snprintf(name, sizeof name, "%d/task", pid);
	return visit_each(scan, name, visit_thread, e);
}

static int list_own_points(struct bind_scan *scan, const struct mntns *ns, struct err *e)
{
	const struct bind_search *search = scan->search;
	AUTO_MOUNT_TABLE struct mount_table *table = mount_table_read(ns, e);
	struct mount_place mount;

	if (!table)
		return -1;
	for (size_t i = 0; mount_table_entry(table, i, &mount); i++)
		if (shows_volume(search, &mount) &&
		    (!search->thorough || lies_in(mount.point, strlen(mount.point), search->paths,
						  search->path_count)) &&
		    list_add(&scan->own_points, mount_table_point_hash(table, i), e) < 0)
			return -1;
	return 0;
}

/* As an engine has while it fills a new volume, or a process whose chroot hides its mounts. */
static pid_t find_open_file(const struct mntns *ns, const char *target,
			    const struct shown_directory *shown, struct err *e)
{
	struct user_search search = { .device = shown->device,
				      .whole_disk = shown->hash == HASH_START,
				      .only_files = true };
	struct mount_users users;

	if (mount_users_find(ns, target, search, &users, e) < 0)
		return -1;
	/* The supervisor pins dead mounts. */
	for (unsigned i = 0; i < users.count; i++)
		if (users.list[i].pid != getppid())
			return users.list[i].pid;
	return 0;
}

pid_t binds_find(const struct mntns *ns, const char *target, const struct bind_search *search,
		 struct err *e)
{
	struct bind_scan scan = { .search = search, .proc_fd = ns->proc_fd };
	pid_t found = FAULT_INJECTED("binds.find") ? err_sys(e, "cannot list the processes")
						   : list_own_points(&scan, ns, e);

	if (found == 0 && search->likely > 0)
		found = visit_thread(&scan, search->likely, e);
	if (found == 0)
		found = visit_each(&scan, ".", visit_process, e);
	if (found == 0 && search->thorough)
		found = find_open_file(ns, target, &search->directories[0], e);
	free(scan.own_points.items);
	free(scan.views.items);
	return found;
}

int binds_can_be_made_by(const struct mntns *ns, const char *target, pid_t pid, struct err *e)
{
	AUTO_MOUNT_TABLE struct mount_table *ours = mount_table_read(ns, e);
	struct mount_place top, mount;
	uint64_t point = 0;

	if (!ours)
		return -1;
	if (!mount_table_place(ours, target, &top) || strcmp(top.point, target) != 0)
		return 1;
	for (size_t i = 0; mount_table_entry(ours, i, &mount); i++)
		if (mount.id == top.id)
			point = mount_table_point_hash(ours, i);

	AUTO_FREE char *text = read_mountinfo(ns->proc_fd, pid, e);
	if (!text)
		return has_ended(e->sys) ? 1 : -1;

	AUTO_MOUNT_TABLE struct mount_table *theirs = mount_table_from_text(text, e);
	if (!theirs)
		return -1;
	for (size_t i = 0; mount_table_entry(theirs, i, &mount); i++)
		if (mount.layer.device == top.layer.device &&
		    mount_table_point_hash(theirs, i) == point)
			return 1;
	return 0;
}
