#include "nsutil/mount/holders.h"

#include <fcntl.h>
#include <search.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nsutil/dir.h"
#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/mount/inspect.h"
#include "nsutil/mount/overmount.h"
#include "nsutil/mount/probe.h"
#include "nsutil/mount/statmount.h"
#include "nsutil/mount/table.h"
#include "nsutil/mount/unstack.h"
#include "nsutil/path.h"

static size_t bit_of(dev_t device)
{
	return (major(device) * 1021UL + minor(device)) % (sizeof(struct device_filter) * CHAR_BIT);
}

void device_filter_add(struct device_filter *filter, dev_t device)
{
	filter->bits[bit_of(device) / CHAR_BIT] |= 1U << bit_of(device) % CHAR_BIT;
}

bool device_filter_has(const struct device_filter *filter, dev_t device)
{
	return filter->bits[bit_of(device) / CHAR_BIT] & 1U << bit_of(device) % CHAR_BIT;
}

static int open_process(int proc_fd, pid_t pid)
{
	char name[16];

	snprintf(name, sizeof name, "%d", pid);
	return openat(proc_fd, pid ? name : "self", O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/* 0 if it cannot be told. */
static uint64_t namespace_of(int process_fd)
{
	struct stat status;

	return fstatat(process_fd, "ns/mnt", &status, 0) == 0 ? status.st_ino : 0;
}

static bool process_remains(const struct holder *holder, int proc_fd)
{
	AUTO_FD int process = open_process(proc_fd, holder->pid);

	return process >= 0 && namespace_of(process) == holder->namespace;
}

bool holder_remains(const struct holder *holder, int proc_fd, const struct mount_table *table)
{
	struct mount_place place;

	if (holder->pid != 0)
		return process_remains(holder, proc_fd);
	return table && mount_table_place(table, holder->path, &place) &&
	       place.layer.device == holder->device;
}

struct holder_scan {
	const struct mntns *ns;
	const struct device_filter *devices;
	FILE *out;
	void *namespaces;  /* that have been searched */
	void *peer_groups; /* of which one of our own mounts is a member or a slave */

	/* The current process. */
	struct holder holder;
	const struct mount_table *table;
};

static int compare_numbers(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) -
	       (*(const uint64_t *)a < *(const uint64_t *)b);
}

static bool set_has(void *const *set, uint64_t number)
{
	return tfind(&number, set, compare_numbers);
}

static int set_add(void **set, uint64_t number, struct err *e)
{
	if (number == 0 || set_has(set, number))
		return 0;

	uint64_t *key = malloc(sizeof *key);
	if (key)
		*key = number;
	if (key && tsearch(key, set, compare_numbers))
		return 0;
	free(key);
	return err_nomem(e);
}

static void name_container(struct holder *holder, int process_fd)
{
	struct err e;
	AUTO_FREE char *cgroups = file_read(process_fd, "cgroup", 1 << 16, NULL, &e);

	for (char *rest = cgroups, *line; (line = strsep(&rest, "\n"));)
		if (strrchr(line, '/') && strlen(path_last_name(line)) > strlen(holder->container))
			snprintf(holder->container, sizeof holder->container, "%s",
				 path_last_name(line));
}

static void visit_mount(const char *point, const struct mount_stack *stack, void *data)
{
	static const char padding[alignof(struct held_mount)];
	struct holder_scan *scan = data;
	size_t inside = mount_table_each_beneath(scan->table, point, visit_mount, scan);
	struct mount_place top, bottom;

	if ((!device_filter_has(scan->devices, stack->top.device) &&
	     !device_filter_has(scan->devices, stack->bottom.device)) ||
	    !mount_table_place(scan->table, point, &top) ||
	    !mount_table_bottom(scan->table, point, &bottom) ||
	    set_has(&scan->peer_groups, top.peer_group))
		return;

	struct mount_directory upper = mount_directory(top.layer.fs_type, top.source, top.root);
	struct mount_directory lower =
		mount_directory(bottom.layer.fs_type, bottom.source, bottom.root);
	struct held_mount held = { .holder = scan->holder,
				   .top = top.layer,
				   .bottom = bottom.layer,
				   .holds_mounts = inside > 0,
				   .top_directory = strlen(point) + 1 };
	held.bottom_directory = held.top_directory + upper.length + 1;

	size_t used = sizeof held + held.bottom_directory + lower.length;
	held.size = roundup(used + 1, sizeof padding);
	held.holder.device = top.layer.device;
	snprintf(held.holder.path, sizeof held.holder.path, "%s", point);
	fwrite(&held, sizeof held, 1, scan->out);
	fprintf(scan->out, "%s%c%.*s%c%.*s", point, 0, upper.length, upper.text, 0, lower.length,
		lower.text);
	fwrite(padding, held.size - used, 1, scan->out);
}

/* Far cheaper than parsing a table, and most namespaces have nothing to do with the devices. */
static bool mentions_device(const char *mountinfo, const struct device_filter *devices)
{
	for (const char *colon = mountinfo; (colon = strchr(colon, ':'));) {
		const char *start = colon;

		while (start > mountinfo && start[-1] != ' ')
			start--;
		if (device_filter_has(devices, makedev(strtoul(start, NULL, 10),
						       strtoul(colon + 1, NULL, 10))))
			return true;
		colon = strchrnul(colon, '\n');
	}
	return false;
}

/* All is opened through the process's directory, so a recycled id leads nowhere. */
static int visit_process(struct holder_scan *scan, pid_t pid, struct err *e)
{
	AUTO_FD int process = open_process(scan->ns->proc_fd, pid);
	if (process < 0)
		return errno == ENOENT || errno == ESRCH ? 0 : err_sys(e, "cannot open a process");

	scan->holder = (struct holder){ .pid = pid, .namespace = namespace_of(process) };
	if (!scan->holder.namespace || set_has(&scan->namespaces, scan->holder.namespace))
		return 0;

	AUTO_FREE char *text = file_read(process, "mountinfo", INT_MAX, NULL, e);
	if (!text)
		return process_remains(&scan->holder, scan->ns->proc_fd) ? -1 : 0;
	if (set_add(&scan->namespaces, scan->holder.namespace, e) < 0)
		return -1;
	if (!mentions_device(text, scan->devices))
		return 0;

	AUTO_MOUNT_TABLE struct mount_table *table = mount_table_from_text(text, e);
	struct mount_place place;
	if (!table)
		return -1;
	if (pid != 0)
		name_container(&scan->holder, process);
	scan->table = table;
	mount_table_each_beneath(table, "/", visit_mount, scan);
	for (size_t i = 0; pid == 0 && mount_table_entry(table, i, &place); i++)
		if (set_add(&scan->peer_groups, place.peer_group, e) < 0 ||
		    set_add(&scan->peer_groups, place.master, e) < 0)
			return -1;
	return 0;
}

static int visit_all(struct holder_scan *scan, struct err *e)
{
	AUTO_DIR DIR *processes = dir_open(scan->ns->proc_fd, ".", 0);

	if (!processes)
		return err_sys(e, "cannot list the processes");

	int result = visit_process(scan, 0, e);
	for (pid_t pid; result == 0 && (pid = dir_next_pid(processes));)
		result = visit_process(scan, pid, e);
	return result;
}

int holders_find(const struct mntns *ns, const struct device_filter *devices, struct err *e)
{
	struct holder_scan scan = { .ns = ns, .devices = devices };
	AUTO_FREE char *found = NULL;
	size_t size = 0;

	CRASH_POINT("holders.before");
	scan.out = open_memstream(&found, &size);
	if (!scan.out)
		return err_nomem(e);

	int result = visit_all(&scan, e);
	bool complete = !ferror(scan.out);
	tdestroy(scan.namespaces, free);
	tdestroy(scan.peer_groups, free);
	if (fclose(scan.out) != 0 || !complete)
		return err_nomem(e);
	if (result < 0)
		return -1;

	AUTO_FD int file = memfd_create("holders", MFD_CLOEXEC);
	if (file < 0 || fd_write_all(file, found, size) < 0 || lseek(file, 0, SEEK_SET) < 0)
		return err_sys(e, "cannot list the mounts");
	return fd_take(&file);
}

unsigned held_mount_lost_restrictions(const struct held_mount *held)
{
	return held->bottom.attributes & ~held->top.attributes &
	       (MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC);
}

/* What is done inside the container. */
struct holder_work {
	const struct holder_repair *repair;
	int tree;
	bool detached; /* its top layer, which could not be restricted */
	uint64_t id;   /* of its top layer */
};

/* Returns a holder_state. */
static int examine_inside(const struct mntns *inside, void *data, struct err *e)
{
	struct holder_work *work = data;
	const struct held_mount *held = &work->repair->held;
	const char *point = work->repair->point, *name = path_last_name(point);
	struct mount_attr attr = { .attr_set = held_mount_lost_restrictions(held) };
	struct mount_view view;

	if (mount_inspect(inside, point, &view, e) < 0)
		return -1;

	const struct mount_stack *stack = mount_view_find(&view, "");
	if (!stack || stack->top.device != held->top.device ||
	    stack->top.directory_hash != held->top.directory_hash)
		return HOLDER_ALIVE;

	AUTO_FD int parent = path_open_parent(point, e);
	if (parent < 0)
		return -1;
	work->id = statmount_unique_id(parent, name);

	/* Before any probe, which may hang. */
	if (attr.attr_set &&
	    mount_setattr(parent, name, AT_SYMLINK_NOFOLLOW, &attr, sizeof attr) < 0) {
		int error = errno;

		if (held->top.device != work->repair->target.device && mount_probe(point).dead)
			return HOLDER_DEAD;
		/* A file is already open for writing. */
		work->detached = error == EBUSY && fchdir(parent) == 0 &&
				 umount2(name, UMOUNT_NOFOLLOW | MNT_DETACH) == 0;
		if (work->detached)
			return HOLDER_DEAD;
		return err_set(e, ERR_INTERNAL, error, "it has lost its restrictions");
	}

	struct mount_probe probe = mount_probe(point);
	if (probe.dead)
		return HOLDER_DEAD;
	if (probe.finding != PROBE_WORKS)
		return err_set(e, ERR_PENDING, probe.error, "cannot tell whether it is dead");
	return HOLDER_ALIVE;
}

static int confirm_healed(const char *point, struct err *e)
{
	struct mount_probe probe = mount_probe(point);

	if (probe.finding != PROBE_WORKS)
		return err_set(e, ERR_PENDING, probe.error, "the new mount does not work");
	return HOLDER_HEALED;
}

static int overmount_inside(const struct mntns *inside, void *data, struct err *e)
{
	const struct holder_work *work = data;
	int mounted = mount_overmount(inside, work->repair->point, 1, work->tree, e);

	if (mounted == 0)
		return err_set(e, ERR_STATE, 0, "another filesystem lay beneath it");
	return mounted < 0 ? -1 : confirm_healed(work->repair->point, e);
}

/* A mount on top would propagate into the target that it was bound from. If its directory has gone,
 * which `tree` being -1 and *e tell, whoever made the bind makes both again. */
static int replace_bind(const struct mntns *ns, const char *point, int tree, struct err *e)
{
	if (tree >= 0)
		return mount_replace(point, tree, e) < 0 ? -1 : confirm_healed(point, e);
	if (e->sys != ENOENT || mount_unstack(ns, point, REMOVE_ALL, 0, e) < 0)
		return -1;
	return HOLDER_ALIVE;
}

/* The clone cannot tell: its stat() gives another device on btrfs, and the bare directory may be
 * on the volume's own. */
static int check_target(const struct mntns *ns, const struct holder_repair *repair,
			const char *source, unsigned attributes, struct err *e)
{
	char target[PATH_MAX];
	struct mount_view view;
	struct err failure;

	snprintf(target, sizeof target, "%.*s", (int)repair->target_length, source);
	if (mount_inspect(ns, target, &view, &failure) < 0)
		return err_set(e, ERR_PENDING, failure.sys, "cannot inspect '%s'", target);

	const struct mount_stack *stack = mount_view_find(&view, "");
	if (!stack || stack->top.device != repair->target.device ||
	    stack->top.directory_hash != repair->target.directory_hash)
		return err_set(e, ERR_PENDING, 0, "'%s' is no longer mounted", target);
	if (stack->top.attributes & MOUNT_ATTR_IDMAP)
		return err_set(e, ERR_STATE, 0, "a new mount would have the id mapping of '%s'",
			       target);

	bool writable = !(attributes & MOUNT_ATTR_RDONLY) && !repair->held.top.fs_read_only;
	if (writable && (stack->top.read_only || stack->top.fs_read_only))
		return err_set(e, ERR_PENDING, 0, "no writable target has been healed");
	return 0;
}

static int check_replaceable(const struct mntns *theirs, const struct holder_work *work,
			     unsigned attributes, struct err *e)
{
	uint64_t limit = work->repair->id_limit;

	if (attributes & MOUNT_ATTR_IDMAP)
		return err_set(e, ERR_STATE, 0, "a new mount would lack its id mapping");
	/* Only the kernel can lock a flag against the root of a user namespace. */
	if ((attributes & MOUNT_ATTR_RDONLY) &&
	    !path_same_file(theirs->process_fd, "ns/user", theirs->proc_fd, "self/ns/user"))
		return err_set(e, ERR_STATE, 0, "a new mount could be made writable from inside");
	if (work->repair->held.holds_mounts)
		return err_set(e, ERR_STATE, 0, "a new mount would hide those inside it");
	if (limit && !work->detached && (work->id == 0 || work->id >= limit))
		return err_set(e, ERR_STATE, 0, "it may be another volume's");
	return 0;
}

static int open_holder(struct mntns *theirs, const struct mntns *ns, const struct holder *holder,
		       struct err *e)
{
	theirs->entered = ns->entered;
	theirs->proc_fd = fcntl(ns->proc_fd, F_DUPFD_CLOEXEC, 0);
	theirs->process_fd = open_process(ns->proc_fd, holder->pid);
	if (theirs->proc_fd < 0 || theirs->process_fd < 0 || FAULT_INJECTED("holder.open"))
		return err_sys(e, "cannot open the process");
	if (holder->pid == 0)
		return 0;
	theirs->ns_fd = openat(theirs->process_fd, "ns/mnt", O_RDONLY | O_CLOEXEC);
	theirs->root_fd = openat(theirs->process_fd, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (theirs->ns_fd < 0 || theirs->root_fd < 0)
		return err_sys(e, "cannot open its mount namespace");
	if (namespace_of(theirs->process_fd) != holder->namespace)
		return err_set(e, ERR_PENDING, 0, "the process has ended");
	return 0;
}

int holder_heal(const struct mntns *ns, const struct holder_repair *repair, const char *source,
		struct err *e)
{
	const struct held_mount *held = &repair->held;
	unsigned attributes = held->top.attributes | held->bottom.attributes;
	struct holder_work work = { .repair = repair };
	AUTO_MNTNS struct mntns theirs = MNTNS_CLOSED;

	if (open_holder(&theirs, ns, &held->holder, e) < 0)
		return -1;

	int state = mntns_run(&theirs, examine_inside, &work, sizeof work, e);
	if (state != HOLDER_DEAD || (!repair->replace && !work.detached))
		return state;
	if (check_replaceable(&theirs, &work, attributes, e) < 0)
		return -1;

	/* With NFS the sub-path comes from a mount's source, which may hold "..". */
	char clean[PATH_MAX];
	if (path_clean(clean, source, strlen(source), e) < 0)
		return err_wrap(e, "cannot use '%s'", source);

	/* The workload controls what the sub-path is by now, but no symlink in it is followed. */
	AUTO_FD int tree = work.tree = mount_clone(clean, attributes, e);
	/* Afterwards, so that an unmount just before the clone shows too. */
	if (check_target(ns, repair, source, attributes, e) < 0)
		return -1;
	if (held->holder.pid == 0)
		return replace_bind(ns, repair->point, tree, e);
	return tree < 0 ? -1 : mntns_run(&theirs, overmount_inside, &work, sizeof work, e);
}
