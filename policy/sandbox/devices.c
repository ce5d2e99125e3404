/* Leaves the plugin only the devices that its profile grants and the host does not use. */
#include <fcntl.h>
#include <glob.h>
#include <linux/major.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/quota.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nsutil/device.h"
#include "nsutil/dir.h"
#include "nsutil/fd.h"
#include "nsutil/path.h"
#include "policy/sandbox/mounts.h"

#define DISABLED (MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV)

struct device_scan {
	const struct owner_lookup *owners;
	const struct mount_table *table;
	int fresh; /* the new /dev, if there is one */
};

typedef int entry_fn(const struct device_scan *scan, int dir, const char *name,
		     const struct stat *status, struct err *e);

static bool is_device(const struct stat *status)
{
	return S_ISBLK(status->st_mode) || S_ISCHR(status->st_mode);
}

/* A partition that nothing has claimed may still hold the host's boot loader. So the question goes
 * to its disk, which cannot be claimed while any of its partitions is. Returns 0 if unknown. */
static dev_t whole_disk(dev_t device)
{
	char path[64];

	snprintf(path, sizeof path, "/sys/dev/block/%u:%u/partition", major(device), minor(device));
	if (access(path, F_OK) < 0)
		return errno == ENOENT ? device : 0;
	snprintf(path, sizeof path, "/sys/dev/block/%u:%u/../dev", major(device), minor(device));
	return device_read_number(path);
}

static bool is_absent(const char *pattern)
{
	glob_t paths = { 0 };
	int found = glob(pattern, GLOB_NOSORT, NULL, &paths);

	globfree(&paths);
	return found == GLOB_NOMATCH;
}

/* Loop devices change owner all the time, and a claim would fail their owner's mkfs or mount.
 * quotactl() opens nothing, and says ENODEV if no namespace has a filesystem from the device. On
 * most kernels it says so of a btrfs too. */
static bool looks_idle(int dir, const char *name, dev_t disk)
{
	char path[NAME_MAX + 64], kernel_name[NAME_MAX + 1];
	uint32_t format;

	snprintf(path, sizeof path, "/proc/self/fd/%d/%s", dir, name);
	if (quotactl((int)QCMD((unsigned)Q_GETFMT, USRQUOTA), path, 0, (char *)&format) == 0 ||
	    errno != ENODEV)
		return false;
	snprintf(path, sizeof path, "/sys/dev/block/%u:%u/holders/*", major(disk), minor(disk));
	if (!is_absent(path) ||
	    !device_name(&(struct stat){ .st_mode = S_IFBLK, .st_rdev = disk }, kernel_name))
		return false;
	snprintf(path, sizeof path, "/sys/fs/btrfs/*/devices/%s", kernel_name);
	return is_absent(path);
}

/* By a node of our own: the one in /dev may be absent, or disabled already. */
static bool is_free(dev_t device)
{
	dev_t disk = whole_disk(device);
	bool loop = disk == device && major(device) == LOOP_MAJOR;
	char binding[64];
	struct err ignored;

	snprintf(binding, sizeof binding, "/sys/dev/block/%u:%u/loop", major(disk), minor(disk));
	if (loop && access(binding, F_OK) < 0 && errno == ENOENT)
		return true;

	AUTO_FD int dir = sandbox_tmpfs(0, &ignored);
	if (dir < 0 || mknodat(dir, "disk", S_IFBLK | 0600, disk) < 0)
		return false;
	return (loop && looks_idle(dir, "disk", disk)) || device_try_claim(dir, "disk") == 0;
}

static bool may_use(const struct device_scan *scan, const struct stat *node)
{
	char name[NAME_MAX + 1];

	if (!device_name(node, name) || !grants_allow(scan->owners->grants, GRANT_DEVICE, name))
		return false;
	if (S_ISCHR(node->st_mode))
		return true;

	enum fs_owner owner = fs_owner(scan->owners, scan->table, node->st_rdev);
	if (owner != FS_OWNER_NONE)
		return owner == FS_OWNER_PLUGIN;
	return is_free(node->st_rdev);
}

static int each_entry(const struct device_scan *scan, int parent, const char *name, entry_fn *visit,
		      struct err *e)
{
	AUTO_DIR DIR *dir = dir_open(parent, name, O_NOFOLLOW);
	struct stat status;
	int result = 0;

	if (!dir)
		return err_sys(e, "cannot list '%s'", name);
	for (const char *entry; result == 0 && (entry = dir_next(dir));)
		if (fstatat(dirfd(dir), entry, &status, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) == 0)
			result = visit(scan, dirfd(dir), entry, &status, e);
	return result;
}

static bool is_mount_point(int dir, const char *name)
{
	struct statx status;

	return statx(dir, name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, 0, &status) == 0 &&
	       (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static int copy_link(int from, int to, const char *name)
{
	char target[PATH_MAX];
	ssize_t length = readlinkat(from, name, target, sizeof target - 1);

	if (length < 0)
		return -1;
	target[length] = '\0';
	return symlinkat(target, to, name);
}

/* Takes granted nodes, symlinks, and mounts such as pts and shm, but no plain directory. */
static int copy_entry(const struct device_scan *scan, int dir, const char *name,
		      const struct stat *status, struct err *e)
{
	bool mounted = !is_device(status) && is_mount_point(dir, name);
	bool is_dir = S_ISDIR(status->st_mode);
	int result = 0;

	if (S_ISLNK(status->st_mode))
		result = copy_link(dir, scan->fresh, name);
	else if (is_dir && (mounted || strcmp(name, "shm") == 0))
		result = mkdirat(scan->fresh, name, 01777);
	else if (mounted || (is_device(status) && may_use(scan, status)))
		result = mknodat(scan->fresh, name, status->st_mode, status->st_rdev);
	if (result < 0)
		return err_sys(e, "cannot make '/dev/%s'", name);
	return 0;
}

static int copy_mount(const struct device_scan *scan, int dir, const char *name,
		      const struct stat *status, struct err *e)
{
	/* The very inode, since any later nssup learns of a daemon's end by its close. */
	if (is_device(status) && strcmp(name, "fuse") == 0 && may_use(scan, status))
		return sandbox_attach(sandbox_clone(dir, name, 0, MOUNT_ATTR_RDONLY, e),
				      scan->fresh, name, e);
	if (is_device(status) || !is_mount_point(dir, name))
		return 0;
	return sandbox_attach(sandbox_clone(dir, name, AT_RECURSIVE, 0, e), scan->fresh, name, e);
}

static int replace_dev(struct device_scan *scan, struct err *e)
{
	AUTO_FD int old = open("/dev", O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO_FD int fresh = sandbox_tmpfs(MOUNT_ATTR_NOSUID, e);

	if (fresh < 0)
		return -1;
	scan->fresh = fresh;

	mode_t mask = umask(0);
	int result = each_entry(scan, old, ".", copy_entry, e);
	umask(mask);
	if (result < 0 || sandbox_overmount(scan->table, dup(fresh), "/dev", e) < 0)
		return -1;
	return each_entry(scan, old, ".", copy_mount, e);
}

static int disable_entry(const struct device_scan *scan, int dir, const char *name,
			 const struct stat *status, struct err *e)
{
	if (S_ISDIR(status->st_mode) && !is_mount_point(dir, name))
		return each_entry(scan, dir, name, disable_entry, e);
	if (!is_device(status) || may_use(scan, status) ||
	    sandbox_attach(sandbox_clone(dir, name, 0, DISABLED, e), dir, name, e) == 0)
		return 0;
	return e->sys == ENOENT ? 0 : -1;
}

/* The host's /dev, which the plugin cannot change, with a nodev bind over each withheld node. */
static int filter_dev(const struct device_scan *scan, struct err *e)
{
	if (sandbox_overmount(scan->table, sandbox_clone(AT_FDCWD, "/dev", AT_RECURSIVE, 0, e),
			      "/dev", e) < 0 ||
	    sandbox_restrict(AT_FDCWD, "/dev", 0, MOUNT_ATTR_RDONLY, e) < 0)
		return -1;
	return each_entry(scan, AT_FDCWD, "/dev", disable_entry, e);
}

int sandbox_devices(const struct sandbox *sandbox, const struct mount_table *table, struct err *e)
{
	const struct owner_lookup *owners = &sandbox->owners;
	struct device_scan scan = { owners, table, -1 };
	struct mount_place mount;

	/* Such as /host/dev, and the raw block volumes of other drivers. */
	for (size_t i = 0; mount_table_entry(table, i, &mount); i++)
		if (strcmp(mount.layer.fs_type, "devtmpfs") == 0 &&
		    !path_below("/dev", mount.point) && sandbox_is_visible(table, &mount) &&
		    mount_owner(owners, &mount) < OWNER_PLUGIN_MOUNT &&
		    sandbox_restrict(AT_FDCWD, mount.point, 0, DISABLED, e) < 0 && e->sys != ENOENT)
			return -1;
	return sandbox->hotplug ? filter_dev(&scan, e) : replace_dev(&scan, e);
}

static int add_disk(const struct device_scan *scan, int dir, const char *name,
		    const struct stat *status, struct err *e)
{
	if (!S_ISBLK(status->st_mode) ||
	    faccessat(scan->fresh, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
		return 0;
	return copy_entry(scan, dir, name, status, e) < 0 && e->sys != EEXIST ? -1 : 0;
}

int sandbox_add_disks(const struct sandbox *sandbox, const struct mntns *ns, int dev, struct err *e)
{
	AUTO_MOUNT_TABLE struct mount_table *table = mount_table_read(ns, e);
	struct device_scan scan = { &sandbox->owners, table, dev };

	umask(0);
	return table ? each_entry(&scan, AT_FDCWD, "/dev", add_disk, e) : -1;
}
