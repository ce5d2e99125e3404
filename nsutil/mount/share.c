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
	AUTO_FD int before = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (dir < 0)
		return -1;
	CRASH_POINT("share.before");
	int error =
		before < 0 || fchdir(dir) < 0 || mount(".", ".", NULL, flags, NULL) < 0 ? errno : 0;
	if (before >= 0 && fchdir(before) < 0 && !error)
		error = errno;
	if (error) {
		err_fill(e, ERR_STATE, error, "cannot make '%s' a shared mount", path);
		return error == EPERM ? err_hint(e, "nssup needs CAP_SYS_ADMIN") : -1;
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
