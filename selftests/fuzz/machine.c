#include "selftests/fuzz/machine.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/capability.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nsutil/device.h"
#include "nsutil/mount/statmount.h"
#include "nsutil/path.h"
#include "policy/owner.h"

/* clang-format off */
static const char *const tree[] = {
	"etc/", "data/", "data/v/", "volumex/", "in -> volume/dir",
	"dev/", "dev/loop0", "dev/sda", "dev/fuse", "dev/disk -> sda",
	"volume/", "volume/dir/", "volume/own/", "volume/own/sub/", "volume/bound/", "volume/raw",
	"volume/foreign/", "volume/foreign/sub/", "volume/out -> /etc", "volume/up -> ..",
	"proc/", "proc/self/", "proc/self/fd -> /proc/self/fd", "proc/self/ns/", "proc/self/ns/mnt",
	"proc/7/", "proc/7/stat", "proc/7/ns -> ../self/ns", "proc/7/root -> ../..",
	"proc/7/cwd -> ../../volume", "proc/7/fd/",
	"proc/7/fd/1 -> ../../../volume/own", "proc/7/fd/2 -> ../../../etc",
	"proc/7/fd/3 -> ../../../dev/fuse", "proc/7/fd/4 -> ../../../dev/loop0",
	"proc/7/fd/5 -> ../../../dev/sda", "proc/7/fd/6 -> ../../../volume/bound",
	"proc/7/fd/7 -> ../../../volume/foreign", NULL
};
/* clang-format on */

static const char mountinfo[] = "1 0 8:0 / / rw - ext4 /dev/sda rw\n"
				"2 1 7:0 / /volume/own rw,nosuid,nodev - ext4 /dev/loop0 rw\n"
				"3 1 8:0 /data/v /volume/bound ro,noexec - ext4 /dev/sda rw\n"
				"4 1 0:5 /loop0 /volume/raw rw - devtmpfs udev rw\n"
				"5 1 0:9 / /volume/foreign rw - tmpfs tmpfs rw\n";

/* The files that pass for device nodes. */
static const struct node {
	const char *path, *name;
	unsigned type, major, minor;
} nodes[] = {
	{ "/dev/loop0", "loop0", S_IFBLK, 7, 0 },
	{ "/volume/raw", "loop0", S_IFBLK, 7, 0 },
	{ "/dev/sda", "sda", S_IFBLK, 8, 0 },
	{ "/dev/fuse", "fuse", S_IFCHR, 10, 229 },
};

static struct mount_table *mounts;
static int root = -1;
static char working_dir[PATH_MAX], node_path[PATH_MAX];
static dev_t node_device;
static uint64_t tree_attributes;
/* The table never changes, so a bind that has just been made passes for no mount at all. */
static int attached = -1;

/* So that a call which is not faked here fails. */
static void give_up_privilege(void)
{
	const cap_value_t privileges[] = { CAP_SYS_ADMIN, CAP_SYS_CHROOT, CAP_MKNOD };
	cap_t held = cap_get_proc();

	require(cap_set_flag(held, CAP_EFFECTIVE, ARRAY_SIZE(privileges), privileges, CAP_CLEAR) ==
		0);
	require(cap_set_proc(held) == 0);
	cap_free(held);
}

int machine_start(void)
{
	struct err e;

	give_up_privilege();
	put_tree(tree);
	put_file("proc/self/mountinfo", WIRE_SPAN(mountinfo, strlen(mountinfo)));
	root = open(".", O_PATH | O_CLOEXEC);

	AUTO_FD int table = open("proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
	require_ok(mounts = mount_table_parse(table, &e));
	return open("proc", O_PATH | O_CLOEXEC);
}

static const char *name_of_device(dev_t device)
{
	for (const struct node *node = nodes; node < nodes + ARRAY_SIZE(nodes); node++)
		if (makedev(node->major, node->minor) == device)
			return node->name;
	return NULL;
}

/* Of "self/fd/N". */
static char *name_of_link(const char *link, char out[PATH_MAX])
{
	require(strcmp(working_dir, "/proc") == 0 && strncmp(link, "self/fd/", 8) == 0);
	return scratch_name((int)strtol(link + 8, NULL, 10), out);
}

FAKE(syscall);

static long open_in_machine(int dir, const char *path, struct open_how how)
{
	char start[PATH_MAX] = "", whole[2 * PATH_MAX];

	/* Only one of the caller's descriptors is opened so. */
	if (!how.resolve || !*path)
		return real_syscall(SYS_openat2, dir, path, &how, sizeof how);
	if (*path != '/')
		scratch_name(dir, start);
	snprintf(whole, sizeof whole, "%s/%s", start, path);
	how.resolve |= RESOLVE_IN_ROOT;
	/* A mount anywhere on the real machine disturbs the way through "..". */
	for (;;) {
		long fd = real_syscall(SYS_openat2, root, whole, &how, sizeof how);

		if (fd >= 0 || errno != EAGAIN)
			return fd;
	}
}

static long copy_callers_fd(int fd)
{
	char path[32];

	snprintf(path, sizeof path, "proc/7/fd/%d", fd);

	int copy = openat(root, path, O_RDONLY | O_CLOEXEC);
	errno = EBADF;
	return copy;
}

/* No caller has a sixth argument, which would lie on the stack. */
long fake_syscall(long number, ...)
{
	long words[5];
	va_list args;

	va_start(args, number);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = va_arg(args, long);
	va_end(args);
	if (number == SYS_openat2)
		return open_in_machine((int)words[0], (char *)words[1],
				       *(struct open_how *)words[2]);
	if (number == SYS_pidfd_open)
		return dup(root);
	if (number == SYS_pidfd_getfd)
		return copy_callers_fd((int)words[1]);
	return real_syscall(number, words[0], words[1], words[2], words[3], words[4]);
}

FAKE(readlinkat);
ssize_t fake_readlinkat(int dir, const char *path, char *out, size_t size)
{
	AUTO_FD int fd = openat(dir, path, O_PATH | O_CLOEXEC);
	char name[PATH_MAX];

	return fd < 0 ? -1 : snprintf(out, size, "%s", scratch_name(fd, name));
}

FAKE(statx);
int fake_statx(int fd, const char *path, int flags, unsigned mask, struct statx *status)
{
	struct mount_place place;
	char name[PATH_MAX];

	require(real_statx(fd, path, flags, mask, status) == 0 && !*path);
	require(mount_table_place(mounts, scratch_name(fd, name), &place));

	bool is_root = fd != attached && strcmp(place.point, name) == 0;
	*status = (struct statx){
		.stx_mask = STATX_TYPE | (mask & STATX_UNIQUE_MOUNT_ID),
		.stx_mode = status->stx_mode,
		.stx_attributes = is_root ? STATX_ATTR_MOUNT_ROOT : 0,
		.stx_dev_major = major(place.layer.device),
		.stx_dev_minor = minor(place.layer.device),
		.stx_mnt_id = place.id,
	};
	for (const struct node *node = nodes; node < nodes + ARRAY_SIZE(nodes); node++) {
		if (strcmp(node->path, name) == 0) {
			status->stx_mode = node->type;
			status->stx_rdev_major = node->major;
			status->stx_rdev_minor = node->minor;
		}
	}
	return 0;
}

FAKE(statmount_point);
int fake_statmount_point(uint64_t id, char point[PATH_MAX], dev_t *device)
{
	struct mount_place place;

	for (size_t i = 0; mount_table_entry(mounts, i, &place); i++) {
		if ((uint64_t)place.id == id) {
			snprintf(point, PATH_MAX, "%s", place.point);
			*device = place.layer.device;
			return 0;
		}
	}
	return -1;
}

FAKE(device_name);
bool fake_device_name(const struct stat *node, char name[NAME_MAX + 1])
{
	return snprintf(name, NAME_MAX + 1, "%s", name_of_device(node->st_rdev) ?: "") > 0;
}

FAKE(device_try_claim);
int fake_device_try_claim(int dir, const char *path)
{
	return path_same_file(dir, path, root, "dev/sda") ? EBUSY : 0;
}

FAKE(usleep);
int fake_usleep(useconds_t time)
{
	(void)time;
	return 0;
}

FAKE(setns);
int fake_setns(int fd, int kind)
{
	(void)fd, (void)kind;
	attached = -1;
	return 0;
}

FAKE(chroot);
int fake_chroot(const char *path)
{
	(void)path;
	return 0;
}

/* The broker returns to the real "/". */
FAKE(fchdir);
int fake_fchdir(int fd)
{
	scratch_name(path_same_file(fd, "", AT_FDCWD, "/") ? root : fd, working_dir);
	return 0;
}

FAKE(fsopen);
int fake_fsopen(const char *type, unsigned flags)
{
	(void)type, (void)flags;
	return dup(root);
}

FAKE(fsconfig);
int fake_fsconfig(int fd, unsigned command, const char *key, const void *value, int more)
{
	(void)fd, (void)command, (void)key, (void)value, (void)more;
	return 0;
}

FAKE(fsmount);
int fake_fsmount(int fd, unsigned flags, unsigned attributes)
{
	(void)flags, (void)attributes;
	return dup(fd);
}

FAKE(path_make_dirs);
int fake_path_make_dirs(const char *path, size_t length, size_t existing, mode_t mode,
			struct err *e)
{
	(void)path, (void)length, (void)existing, (void)mode, (void)e;
	return 0;
}

FAKE(mknod);
int fake_mknod(const char *path, mode_t mode, dev_t device)
{
	require(S_ISBLK(mode));
	snprintf(node_path, sizeof node_path, "%s", path);
	node_device = device;
	return 0;
}

FAKE(mount);
int fake_mount(const char *source, const char *link, const char *type, unsigned long flags,
	       const void *options)
{
	bool is_node = source && *node_path && strcmp(source, node_path) == 0;
	char target[PATH_MAX];

	*node_path = '\0';
	on_mount(is_node ? name_of_device(node_device) : NULL, name_of_link(link, target), type,
		 flags, options ?: "");
	return 0;
}

FAKE(open_tree);
int fake_open_tree(int fd, const char *path, unsigned flags)
{
	require(!*path && (flags & OPEN_TREE_CLONE));
	tree_attributes = 0;
	return dup(fd);
}

FAKE(mount_setattr);
int fake_mount_setattr(int fd, const char *path, unsigned flags, struct mount_attr *change,
		       size_t size)
{
	(void)fd, (void)flags, (void)size;
	require(!*path && !change->attr_clr);
	tree_attributes = change->attr_set;
	return 0;
}

FAKE(move_mount);
int fake_move_mount(int from, const char *from_path, int to, const char *to_path, unsigned flags)
{
	(void)flags;
	char source[PATH_MAX], target[PATH_MAX];

	require(!*from_path && !*to_path);
	attached = from;
	on_bind(scratch_name(from, source), scratch_name(to, target), tree_attributes);
	return 0;
}

FAKE(umount2);
int fake_umount2(const char *name, int flags)
{
	char target[2 * PATH_MAX];

	require(!strchr(name, '/') && (flags & UMOUNT_NOFOLLOW));
	snprintf(target, sizeof target, "%s/%s", working_dir, name);
	on_unmount(target, flags);
	return 0;
}

FAKE(ioctl);
int fake_ioctl(int fd, unsigned long request, ...)
{
	char file[PATH_MAX];

	on_ioctl(scratch_name(fd, file), request);
	return 0;
}
