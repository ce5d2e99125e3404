#include "nsutil/own/inode.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "nsutil/fd.h"

#ifndef SYS_fchmodat2 /* New calls are numbered in step on every architecture. */
#define SYS_fchmodat2 (SYS_openat2 + 15)
#endif

enum {
	GROUP_BITS = 0660,
	GROUP_DIRECTORY_BITS = 02770,
	PIN_FLAGS = O_PATH | O_NOFOLLOW | O_CLOEXEC,
	STAT_FLAGS = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
	/* No size or modification time: a network filesystem would flush writes to tell those. */
	STAT_FIELDS = STATX_TYPE | STATX_MODE | STATX_NLINK | STATX_UID | STATX_GID | STATX_INO |
		      STATX_BTIME | STATX_MNT_ID
};

static uint64_t mix(uint64_t digest, uint64_t value)
{
	return (digest ^ value) * 0x9e3779b97f4a7c15;
}

static int stat_without_statx(int dir_fd, const char *name, struct own_inode *inode)
{
	struct stat st;

	if (fstatat(dir_fd, name, &st, STAT_FLAGS) < 0)
		return -1;
	*inode = (struct own_inode){ .mode = st.st_mode,
				     .uid = st.st_uid,
				     .gid = st.st_gid,
				     .has_other_names = st.st_nlink > 1,
				     .identity = mix(mix(0, st.st_dev), st.st_ino) };
	return 0;
}

int own_stat(const struct own_mount *mount, int dir_fd, const char *name, struct own_inode *inode)
{
	struct statx st;

	if (!mount->has_statx)
		return stat_without_statx(dir_fd, name, inode);
	if (statx(dir_fd, name, STAT_FLAGS, STAT_FIELDS, &st) < 0)
		return -1;

	uint64_t identity = mix(mix(mix(0, st.stx_dev_major), st.stx_dev_minor), st.stx_ino);
	if (st.stx_mask & STATX_BTIME)
		identity = mix(mix(identity, st.stx_btime.tv_sec), st.stx_btime.tv_nsec);
	*inode = (struct own_inode){ .mode = st.stx_mode,
				     .uid = st.stx_uid,
				     .gid = st.stx_gid,
				     .has_other_names = st.stx_nlink > 1,
				     .identity = identity,
				     .mount = st.stx_mask & STATX_MNT_ID ? st.stx_mnt_id : 0 };
	return 0;
}

/* A device number would not do: a bind mount of the same filesystem shares it. */
static int read_mount_id(const struct own_mount *mount, int fd, uint64_t *id)
{
	struct own_inode inode;

	if (own_stat(mount, fd, "", &inode) < 0)
		return -1;
	*id = inode.mount;
	if (*id != 0)
		return 0;

	int listed = fd_mount_id(mount->proc_fd, fd);
	if (listed < 0) {
		errno = ENOSYS;
		return -1;
	}
	*id = listed;
	return 0;
}

static int pin_with_openat2(int dir_fd, const char *name)
{
	struct open_how how = { .flags = PIN_FLAGS,
				.resolve = RESOLVE_NO_XDEV | RESOLVE_NO_SYMLINKS };

	return (int)syscall(SYS_openat2, dir_fd, name, &how, sizeof(how));
}

int own_pin(const struct own_mount *mount, int dir_fd, const char *name)
{
	uint64_t id;

	if (mount->has_openat2)
		return pin_with_openat2(dir_fd, name);

	AUTO_FD int fd = openat(dir_fd, name, PIN_FLAGS);
	if (fd < 0 || read_mount_id(mount, fd, &id) < 0)
		return -1;
	if (id != mount->id) {
		errno = EXDEV;
		return -1;
	}
	return fd_take(&fd);
}

int own_open_directory(int fd)
{
	int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
	int opened = openat(fd, ".", flags | O_NOATIME);

	return opened < 0 && errno == EPERM ? openat(fd, ".", flags) : opened;
}

/* A seccomp filter may answer with any error, so each probe looks for the kernel's own answer. */
int own_mount_open(struct own_mount *mount, int root_fd, int proc_fd, struct err *e)
{
	struct statx st;

	*mount = (struct own_mount){ .proc_fd = proc_fd };
	mount->has_statx = statx(-1, ".", 0, 0, &st) < 0 && errno == EBADF;
	mount->has_openat2 = pin_with_openat2(-1, ".") < 0 && errno == EBADF;
	mount->has_fchmodat2 = syscall(SYS_fchmodat2, -1, ".", 0, 0) < 0 && errno == EBADF;
	mount->fds_fd = openat(proc_fd, "self/fd", O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (mount->fds_fd < 0 && !mount->has_fchmodat2)
		return err_set(
			e, ERR_STATE, 0,
			"cannot change modes safely without fchmodat2 or /proc; mount /proc");
	if (!mount->has_openat2 && read_mount_id(mount, root_fd, &mount->id) < 0)
		return err_sys(e, "cannot tell which mount the directory is on");
	return 0;
}

struct own_inode own_target(const struct ownership_spec *spec, const struct own_inode *now,
			    bool is_root)
{
	struct own_inode target = *now;

	if (spec->has_owner)
		target.uid = spec->owner;
	if (spec->has_group)
		target.gid = spec->group;
	if (spec->has_group && !S_ISLNK(now->mode))
		target.mode |= S_ISDIR(now->mode) ? GROUP_DIRECTORY_BITS : GROUP_BITS;
	if (spec->has_mode && is_root)
		target.mode = (now->mode & S_IFMT) | spec->mode;
	return target;
}

bool own_lacks_only_set_gid(const struct own_inode *inode, const struct own_inode *target)
{
	struct own_inode with_bit = *inode;

	with_bit.mode |= S_ISGID;
	return !(inode->mode & S_ISGID) && own_same(&with_bit, target);
}

static int change_mode(const struct own_mount *mount, int fd, mode_t mode)
{
	char number[16];

	if (mount->has_fchmodat2)
		return (int)syscall(SYS_fchmodat2, fd, "", mode, AT_EMPTY_PATH);
	snprintf(number, sizeof(number), "%d", fd);
	return fchmodat(mount->fds_fd, number, mode, 0);
}

int own_write(const struct own_mount *mount, int fd, const struct own_inode *now,
	      const struct own_inode *target)
{
	uid_t uid = target->uid == now->uid ? (uid_t)-1 : target->uid;
	gid_t gid = target->gid == now->gid ? (gid_t)-1 : target->gid;
	bool mode_is_right = target->mode == now->mode;

	if (uid != (uid_t)-1 || gid != (gid_t)-1) {
		if (fchownat(fd, "", uid, gid, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) < 0)
			return -1;
		if (now->mode & (S_ISUID | S_ISGID))
			mode_is_right = false;
	}
	if (mode_is_right || S_ISLNK(now->mode))
		return 0;
	return change_mode(mount, fd, target->mode & ALLPERMS);
}

void own_describe(const struct own_mount *mount, int dir_fd, const char *name, char *out,
		  size_t size)
{
	char number[16], directory[512];

	snprintf(number, sizeof(number), "%d", dir_fd);
	ssize_t length = readlinkat(mount->fds_fd, number, directory, sizeof(directory));
	if (length < 0 || length == sizeof(directory))
		snprintf(directory, sizeof(directory), "...");
	else
		directory[length] = '\0';
	snprintf(out, size, "%s%s%s", directory, *name ? "/" : "", name);
}
