#include "nsutil/mount/share.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/path.h"

struct sharing {
	const struct mount_table *table;
	bool unshared;
};

static int change(const char *path, unsigned long flags, struct err *e)
{
	AUTO_FD int dir = path_open_dir(path, strlen(path), NULL, e);

	if (dir < 0)
		return -1;
	CRASH_POINT("share.before");
	if (mount_change_in(dir, ".", flags, false) < 0) {
		err_fill(e, ERR_STATE, errno, "cannot make '%s' a shared mount", path);
		return e->sys == EPERM ? err_hint(e, "nssup needs CAP_SYS_ADMIN") : -1;
	}
	CRASH_POINT("share.after");
	return 0;
}

static void note_unshared(const char *point, const struct mount_stack *stack, void *data)
{
	struct sharing *sharing = data;
	struct mount_place place;

	(void)stack;
	if (mount_table_place(sharing->table, point, &place) && !place.peer_group)
		sharing->unshared = true;
}

int mount_share(const struct mount_table *table, const char *dir, struct err *e)
{
	struct sharing beneath = { table, false };
	struct mount_place place = { .point = "" };
	bool listed = mount_table_place(table, dir, &place);
	size_t mounts = mount_table_each_beneath(table, dir, note_unshared, &beneath);

	if (strcmp(place.point, dir) == 0) {
		if (place.peer_group && !beneath.unshared)
			return 0;
		return change(dir, MS_REC | MS_SHARED, e) < 0 ? -1 : 1;
	}
	/* A bind inside a shared mount would come back as a copy from each of its peers. */
	if (place.peer_group)
		return 0;
	/* A bind would hide the mounts beneath, and keep their filesystems busy for good. */
	if (listed && mounts > 0)
		return change(place.point, MS_SHARED, e) < 0 ? -1 : 1;
	if (change(dir, MS_BIND | MS_REC, e) < 0 || change(dir, MS_REC | MS_SHARED, e) < 0)
		return -1;
	return 1;
}

int mount_change_in(int parent, const char *name, unsigned long flags, bool detach)
{
	AUTO_FD int before = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (before < 0 || fchdir(parent) < 0)
		return -1;

	bool done = mount(".", *name ? name : ".", NULL, flags, NULL) == 0 &&
		    (!detach || umount2(name, MNT_DETACH | UMOUNT_NOFOLLOW) == 0);
	return fchdir(before) == 0 && done ? 0 : -1;
}

int mount_detach_alone(const char *path, struct err *e)
{
	AUTO_FD int parent = path_open_parent(path, e);

	if (parent < 0)
		return -1;
	if (mount_change_in(parent, path_last_name(path), MS_REC | MS_PRIVATE, true) < 0)
		return err_sys(e, "cannot detach '%s'", path);
	return 0;
}

struct restoration {
	const struct mount_table *before;
	struct err *e;
	int result;
};

/* A shared mount without peers that is made a slave is as it was: private, or its master's. */
static void restore_propagation(const char *point, const struct mount_stack *stack, void *data)
{
	(void)stack;
	struct restoration *r = data;
	struct mount_place place;

	if (!mount_table_place(r->before, point, &place) || place.peer_group)
		return;

	AUTO_FD int parent = path_open_parent(point, r->e);
	if (parent < 0)
		r->result = -1;
	else if (mount_change_in(parent, path_last_name(point), MS_SLAVE, false) < 0)
		r->result = err_sys(r->e, "cannot stop sharing '%s'", point);
}

int mount_unshare(const struct mntns *ns, const struct mount_table *before, const char *dir,
		  struct err *e)
{
	struct mount_place then = { .point = "" }, now = { .point = "" };
	struct restoration restoration = { before, e, 0 };
	AUTO_MOUNT_TABLE struct mount_table *table = mount_table_read(ns, e);

	if (!table)
		return -1;
	mount_table_place(before, dir, &then);
	mount_table_place(table, dir, &now);

	bool was_point = strcmp(then.point, dir) == 0, is_point = strcmp(now.point, dir) == 0;
	if (is_point && !was_point)
		return mount_detach_alone(dir, e);
	if (*then.point)
		restore_propagation(then.point, NULL, &restoration);
	if (was_point)
		mount_table_each_beneath(before, dir, restore_propagation, &restoration);
	return restoration.result;
}
