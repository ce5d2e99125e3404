#include "nsutil/mount/holders.h"

#include <dirent.h>
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "nsutil/mount/overmount.h"
#include "nsutil/mount/probe.h"
#include "nsutil/mount/table.h"
#include "nsutil/path.h"

enum {
	RESTRICTIONS = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC
};

struct holder_scan {
	const struct holder_search *search;
	const char *live;
	struct mount_place live_place;
	const struct mount_table *ours;
	struct holders *found;

	/* The current process. */
	pid_t pid;
	int process_fd;
	struct mntns ns;
	const struct mount_table *theirs;
};

/* What is done inside the container. */
struct held_mount {
	const char *point;
	int tree;            /* to mount over it, or -1 */
	unsigned attributes; /* to restrict it with */
};

static bool is_dead_device(const struct holder_scan *scan, const struct mount_layer *layer)
{
	for (size_t i = 0; i < HOLDERS_DEVICES; i++)
		if (layer->device == scan->search->dead[i])
			return mount_layer_is_fuse(layer) &&
			       layer->device != scan->live_place.layer.device;
	return false;
}

/* Returns 1 if it is dead. */
static int probe_inside(const struct mntns *inside, void *data, struct err *e)
{
	(void)inside, (void)e;
	return mount_probe(((struct held_mount *)data)->point).dead;
}

static int overmount_inside(const struct mntns *inside, void *data, struct err *e)
{
	const struct held_mount *held = data;
	int mounted = mount_overmount(inside, held->point, held->tree, e);

	return mounted ? mounted : err_set(e, ERR_STATE, 0, "another filesystem lay beneath it");
}

/* Returns 1 if a file was already open for writing, so that the layer had to be detached. */
static int restrict_inside(const struct mntns *inside, void *data, struct err *e)
{
	(void)inside;
	const struct held_mount *held = data;
	const char *name = path_last_name(held->point);
	struct mount_attr attr = { .attr_set = held->attributes };

	AUTO_FD int parent = path_open_parent(held->point, e);
	if (parent < 0)
		return -1;
	if (mount_setattr(parent, name, AT_SYMLINK_NOFOLLOW, &attr, sizeof attr) == 0)
		return 0;
	if (errno == EBUSY && fchdir(parent) == 0 &&
	    umount2(name, UMOUNT_NOFOLLOW | MNT_DETACH) == 0)
		return 1;
	return err_sys(e, "it has lost its restrictions");
}

static bool has_user_namespace(const struct holder_scan *scan)
{
	return !path_same_file(scan->process_fd, "ns/user", scan->ns.proc_fd, "self/ns/user");
}

static int repair(struct holder_scan *scan, const char *point, const struct mount_stack *stack,
		  const char *root, struct err *e)
{
	const char *sub_path = path_below(scan->live_place.root, root);
	unsigned attributes = stack->top.attributes | stack->bottom.attributes;
	char joined[2 * PATH_MAX], source[PATH_MAX];

	if (attributes & MOUNT_ATTR_IDMAP)
		return err_set(e, ERR_STATE, 0, "a new mount would lack its id mapping");
	/* Only the kernel can lock a flag against the root of a user namespace. */
	if ((attributes & MOUNT_ATTR_RDONLY) && has_user_namespace(scan))
		return err_set(e, ERR_STATE, 0, "a new mount could be made writable from inside");
	if (mount_table_each_beneath(scan->theirs, point, NULL, NULL) > 0)
		return err_set(e, ERR_STATE, 0, "a new mount would hide those inside it");
	if (!sub_path)
		return err_set(e, ERR_STATE, 0, "it shows a directory outside the target");
	snprintf(joined, sizeof joined, "%s%s", scan->live, sub_path);
	if (path_clean(source, joined, strlen(joined), e) < 0)
		return -1;

	/* The workload controls what the sub-path is by now, but no symlink in it is followed. */
	AUTO_FD int tree = mount_clone(source, attributes, e);
	struct held_mount held = { .point = point, .tree = tree };
	return tree < 0 ? -1 : mntns_run(&scan->ns, overmount_inside, &held, sizeof held, e);
}

/* 0 if it cannot be told. */
static uint64_t namespace_of(int process_fd)
{
	struct stat status;

	return fstatat(process_fd, "ns/mnt", &status, 0) == 0 ? status.st_ino : 0;
}

bool holder_remains(const struct holder *holder, int proc_fd)
{
	char name[16];

	snprintf(name, sizeof name, "%d", holder->pid);

	AUTO_FD int process = openat(proc_fd, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return process >= 0 && namespace_of(process) == holder->namespace;
}

static void list(struct holder_scan *scan, const char *point, const struct mount_stack *stack)
{
	const dev_t *dead = scan->search->dead;
	struct err e;

	for (size_t i = 0; i < HOLDERS_DEVICES; i++)
		if (dead[i] == stack->top.device || dead[i] == stack->bottom.device)
			scan->found->held[i] = dead[i];
	if (scan->found->stranded++ >= HOLDERS_LISTED)
		return;

	struct holder *holder = &scan->found->list[scan->found->stranded - 1];
	AUTO_FREE char *cgroups = file_read(scan->process_fd, "cgroup", 1 << 16, NULL, &e);
	holder->pid = scan->pid;
	holder->namespace = namespace_of(scan->process_fd);
	snprintf(holder->path, sizeof holder->path, "%s", point);
	for (char *rest = cgroups, *line; (line = strsep(&rest, "\n"));)
		if (strrchr(line, '/') && strlen(path_last_name(line)) > strlen(holder->container))
			snprintf(holder->container, sizeof holder->container, "%s",
				 path_last_name(line));
}

static void visit_mount(const char *point, const struct mount_stack *stack, void *data)
{
	struct holder_scan *scan = data;
	struct held_mount held = { .point = point,
				   .attributes = stack->bottom.attributes & ~stack->top.attributes &
						 RESTRICTIONS };
	bool top_is_dead = is_dead_device(scan, &stack->top);
	struct mount_place place;
	struct err e = { .msg = "" };
	int result = -1;

	mount_table_each_beneath(scan->theirs, point, visit_mount, scan);
	/* A peer of one of our own mounts is the host's view of a target, and no workload's. */
	if ((!top_is_dead && !is_dead_device(scan, &stack->bottom)) ||
	    !mount_table_place(scan->theirs, point, &place) ||
	    mount_table_has_group(scan->ours, place.peer_group))
		return;
	if (!top_is_dead) {
		if (stack->top.device != scan->live_place.layer.device || !held.attributes)
			return;
		result = mntns_run(&scan->ns, restrict_inside, &held, sizeof held, &e);
		if (result == 1)
			result = repair(scan, point, stack, place.root, &e);
	} else if (mntns_run(&scan->ns, probe_inside, &held, sizeof held, &e) == 0) {
		return;
	} else if (scan->search->repair) {
		result = repair(scan, point, stack, place.root, &e);
		scan->found->healed += result > 0;
	}
	if (result < 0 && *e.msg)
		log_warn("cannot heal '%s' in process %d: %s", point, scan->pid, e.msg);
	if (result < 0)
		list(scan, point, stack);
}

/* Far cheaper than a table, and most namespaces have nothing to do with the volume. */
static bool mentions_dead_device(const struct holder_scan *scan)
{
	struct err e;
	AUTO_FREE char *text = file_read(scan->process_fd, "mountinfo", INT_MAX, NULL, &e);

	for (size_t i = 0; text && i < ARRAY_SIZE(scan->search->dead); i++) {
		char number[32];

		snprintf(number, sizeof number, " %u:%u ", major(scan->search->dead[i]),
			 minor(scan->search->dead[i]));
		if (scan->search->dead[i] && strstr(text, number))
			return true;
	}
	return false;
}

/* All is opened through the process's directory, so a recycled id leads nowhere. */
static void visit_process(struct holder_scan *scan, const struct mntns *ns)
{
	struct err e;

	if (!mentions_dead_device(scan))
		return;

	AUTO_FD int ns_fd = openat(scan->process_fd, "ns/mnt", O_RDONLY | O_CLOEXEC);
	AUTO_FD int root_fd = openat(scan->process_fd, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);
	scan->ns = MNTNS_CLOSED;
	scan->ns.ns_fd = ns_fd;
	scan->ns.root_fd = root_fd;
	scan->ns.proc_fd = ns->proc_fd;
	scan->ns.entered = ns->entered;

	AUTO_MOUNT_TABLE struct mount_table *table =
		ns_fd >= 0 && root_fd >= 0 ? mount_table_read(&scan->ns, &e) : NULL;
	scan->theirs = table;
	if (table)
		mount_table_each_beneath(table, "/", visit_mount, scan);
}

static int compare_numbers(const void *a, const void *b)
{
	return (*(const ino_t *)a > *(const ino_t *)b) - (*(const ino_t *)a < *(const ino_t *)b);
}

/* True the first time that it is asked about a process's mount namespace. */
static bool is_new_namespace(void **seen, int dir, const char *link)
{
	struct stat status;

	if (fstatat(dir, link, &status, 0) < 0 || tfind(&status.st_ino, seen, compare_numbers))
		return false;

	ino_t *number = malloc(sizeof *number);
	if (number)
		*number = status.st_ino;
	if (number && !tsearch(number, seen, compare_numbers))
		free(number);
	return true;
}

static int visit_all(struct holder_scan *scan, const struct mntns *ns, struct err *e)
{
	AUTO_FD int fd = openat(ns->proc_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *processes = fd < 0 ? NULL : fdopendir(fd);
	void *seen = NULL;

	if (!processes)
		return err_sys(e, "cannot list the processes");
	fd_take(&fd);
	is_new_namespace(&seen, ns->proc_fd, "self/ns/mnt");
	for (struct dirent *entry; (entry = readdir(processes));) {
		scan->pid = (pid_t)strtol(entry->d_name, NULL, 10);
		scan->process_fd =
			scan->pid > 0 ? openat(ns->proc_fd, entry->d_name, O_PATH | O_CLOEXEC) : -1;
		if (scan->process_fd >= 0 && is_new_namespace(&seen, scan->process_fd, "ns/mnt"))
			visit_process(scan, ns);
		fd_close(&scan->process_fd);
	}
	tdestroy(seen, free);
	closedir(processes);
	return 0;
}

int holders_find(const struct mntns *ns, const char *live, const struct holder_search *search,
		 struct holders *found, struct err *e)
{
	AUTO_MOUNT_TABLE struct mount_table *ours = mount_table_read(ns, e);
	struct holder_scan scan = { .search = search, .live = live, .ours = ours, .found = found };

	*found = (struct holders){ .healed = 0 };
	if (!ours)
		return -1;
	if (!mount_table_place(ours, live, &scan.live_place) ||
	    strcmp(scan.live_place.point, live) != 0)
		return err_set(e, ERR_PENDING, 0, "'%s' is no longer mounted", live);
	return visit_all(&scan, ns, e);
}
