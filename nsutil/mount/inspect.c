#include "nsutil/mount/inspect.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "nsutil/dir.h"
#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/mount/statmount.h"
#include "nsutil/mount/table.h"
#include "nsutil/path.h"

/* Past this many entries, reading the table is the cheaper way to find mounts. */
enum {
	SCAN_BUDGET = 64
};

struct directory_scan {
	struct mount_view *view;
	char below[sizeof((struct mount_stack *)0)->below];
	unsigned budget;
	bool needs_table;
};

static enum path_kind scan_entry(struct directory_scan *scan, int dir, const char *name,
				 unsigned depth);

static enum path_kind scan_directory(struct directory_scan *scan, int parent, const char *name,
				     unsigned depth)
{
	AUTO_DIR DIR *dir = dir_open(parent, name, O_NOFOLLOW);
	enum path_kind kind = PATH_EMPTY_DIR;
	size_t length = strlen(scan->below);

	if (!dir) {
		scan->needs_table = true;
		return PATH_DIR;
	}
	for (const char *entry; (entry = dir_next(dir));) {
		kind = PATH_DIR;
		if (depth == MOUNT_VIEW_DEPTH || scan->budget == 0)
			scan->needs_table = true;
		if (scan->needs_table)
			break;
		scan->budget--;
		snprintf(scan->below + length, sizeof scan->below - length, "/%s", entry);
		scan_entry(scan, dirfd(dir), entry, depth + 1);
	}
	return kind;
}

static enum path_kind scan_entry(struct directory_scan *scan, int dir, const char *name,
				 unsigned depth)
{
	struct statx status;

	if (statx(dir, name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC,
		  STATX_TYPE | STATX_CTIME | STATX_UNIQUE_MOUNT_ID, &status) < 0) {
		if (errno == ENOENT)
			return PATH_ABSENT;
		/* A dead mount, or one that will not speak to root. */
		scan->needs_table = true;
		return PATH_OTHER;
	}
	if (!(status.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT)) {
		/* Before Linux 5.8. It may be a volume, so it is not opened. */
		scan->needs_table = true;
	} else if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) {
		struct mount_stack *stack = mount_view_add(scan->view, scan->below);

		if (stack && (!(status.stx_mask & STATX_UNIQUE_MOUNT_ID) ||
			      statmount_stack(status.stx_mnt_id, stack) < 0))
			scan->needs_table = true;
		return PATH_MOUNT_POINT;
	} else if (S_ISDIR(status.stx_mode)) {
		return scan_directory(scan, dir, name, depth);
	}
	if (depth == 0)
		scan->view->changed =
			(struct timespec){ status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec };
	if (S_ISLNK(status.stx_mode))
		return PATH_SYMLINK;
	return S_ISDIR(status.stx_mode) ? PATH_DIR : PATH_OTHER;
}

int mount_inspect(const struct mntns *ns, const char *path, struct mount_view *view, struct err *e)
{
	struct directory_scan scan = { .view = view, .budget = SCAN_BUDGET };
	size_t length = strlen(path);

	view->count = 0;
	view->kind = PATH_ABSENT;
	if (FAULT_INJECTED("inspect"))
		return err_sys(e, "cannot look at '%s'", path);

	AUTO_FD int parent =
		path_open_dir(path, path_parent_length(path, length), &view->existing, e);
	if (parent < 0)
		return e->sys == ENOENT ? 0 : -1;

	enum path_kind kind = scan_entry(&scan, parent, path_last_name(path), 0);
	if (scan.needs_table) {
		AUTO_MOUNT_TABLE struct mount_table *table = mount_table_read(ns, e);

		if (!table)
			return -1;
		mount_table_view(table, path, view);
	}
	if (view->kind != PATH_MOUNT_POINT)
		view->kind = kind;
	if (kind != PATH_ABSENT)
		view->existing = length;
	return 0;
}
