#include "policy/broker/caller.h"

#include <ctype.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "nsutil/fd.h"

#ifndef PIDFD_THREAD
#define PIDFD_THREAD O_EXCL
#endif

long result_or_errno(long result)
{
	return result < 0 ? -errno : result;
}

int caller_open(struct caller *caller, int proc_fd, pid_t thread)
{
	char name[16];

	*caller = (struct caller){ proc_fd, thread, -1, -1, -1 };
	snprintf(name, sizeof name, "%d", thread);
	caller->dir = openat(proc_fd, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (caller->dir < 0)
		return -errno;
	caller->memory = openat(caller->dir, "mem", O_RDWR | O_CLOEXEC);
	return caller->memory < 0 ? -errno : 0;
}

void caller_close(struct caller *caller)
{
	fd_close(&caller->dir);
	fd_close(&caller->memory);
	fd_close(&caller->cwd);
}

int enter_namespace(int mount_ns, int root)
{
	return setns(mount_ns, CLONE_NEWNS) < 0 || fchdir(root) < 0 || chroot(".") < 0 ? -errno : 0;
}

int caller_join(struct caller *caller)
{
	AUTO_FD int ns = openat(caller->dir, "ns/mnt", O_RDONLY | O_CLOEXEC);
	AUTO_FD int root = ns < 0 ? -1 : openat(caller->dir, "root", O_PATH | O_CLOEXEC);

	fd_close(&caller->cwd);
	caller->cwd = root < 0 ? -1 : openat(caller->dir, "cwd", O_PATH | O_CLOEXEC);
	return caller->cwd < 0 ? -errno : enter_namespace(ns, root);
}

int caller_read(const struct caller *caller, uint64_t address, void *out, size_t size)
{
	return pread(caller->memory, out, size, (off_t)address) == (ssize_t)size ? 0 : -EFAULT;
}

int caller_write(const struct caller *caller, uint64_t address, const void *data, size_t size)
{
	return pwrite(caller->memory, data, size, (off_t)address) == (ssize_t)size ? 0 : -EFAULT;
}

int caller_read_text(const struct caller *caller, uint64_t address, char out[PATH_MAX])
{
	/* The read is short if it runs into memory that is not mapped. */
	ssize_t size = address ? pread(caller->memory, out, PATH_MAX, (off_t)address) : 0;

	if (size > 0 && memchr(out, '\0', size))
		return 0;
	out[0] = '\0';
	if (!address)
		return 0;
	return size == PATH_MAX ? -ENAMETOOLONG : -EFAULT;
}

static int open_process(const struct caller *caller)
{
	static const char label[] = "\nTgid:";
	struct err ignored;
	int pidfd = (int)syscall(SYS_pidfd_open, caller->thread, PIDFD_THREAD);

	if (pidfd >= 0)
		return pidfd;

	/* Before Linux 6.9 only a thread group has a pidfd. */
	AUTO_FREE char *status = file_read(caller->dir, "status", 1 << 20, NULL, &ignored);
	const char *line = status ? strstr(status, label) : NULL;
	if (!line)
		return -ESRCH;
	return (int)result_or_errno(
		syscall(SYS_pidfd_open, strtol(line + strlen(label), NULL, 10), 0));
}

int caller_copy_fd(const struct caller *caller, int fd)
{
	AUTO_FD int pidfd = open_process(caller);

	if (pidfd < 0)
		return pidfd;
	/* If the thread is still there, its number had not passed to another. */
	if (faccessat(caller->dir, "stat", F_OK, 0) < 0)
		return -ESRCH;
	return (int)result_or_errno(syscall(SYS_pidfd_getfd, pidfd, fd, 0));
}

static int open_path(int dir, const char *path, int flags, uint64_t resolve)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC | flags, .resolve = resolve };

	return (int)result_or_errno(syscall(SYS_openat2, dir, path, &how, sizeof how));
}

int open_real_path(const char *path)
{
	return open_path(AT_FDCWD, path, 0, RESOLVE_NO_SYMLINKS);
}

/* If `path` goes through one of the caller's descriptors, returns the "fd/N..." in it. */
static const char *through_descriptor(const char *path)
{
	static const char *const prefixes[] = { "/proc/self/fd/", "/proc/thread-self/fd/",
						"/dev/fd/" };

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		size_t length = strlen(prefixes[i]);

		if (strncmp(path, prefixes[i], length) == 0 && isdigit((unsigned char)path[length]))
			return path + length - strlen("fd/");
	}
	return NULL;
}

/* Copies the "fd/N" of such a link, and returns the path that follows it. */
static const char *name_descriptor(const char *link, char name[32])
{
	const char *rest = strchrnul(link + strlen("fd/"), '/');

	snprintf(name, 32, "%.*s", (int)(rest - link), link);
	return rest + strspn(rest, "/");
}

/* Any other magic link would be followed with our privileges, and "self" would mean us. */
static int open_as_caller(const struct caller *caller, const char *path, int flags)
{
	const char *link = through_descriptor(path);
	char name[32];

	if (!link)
		return open_path(caller->cwd, path, flags, RESOLVE_NO_MAGICLINKS);

	const char *rest = name_descriptor(link, name);
	AUTO_FD int start = open_path(caller->dir, name, 0, 0);
	if (start < 0 || !*rest)
		return fd_take(&start);
	return open_path(start, rest, flags, RESOLVE_NO_MAGICLINKS);
}

void caller_name_start(const struct caller *caller, const char *path, char out[PATH_MAX])
{
	const char *link = through_descriptor(path);
	char name[32] = "cwd";
	ssize_t length = 0;

	if (link)
		name_descriptor(link, name);
	if (link || path[0] != '/')
		length = readlinkat(caller->dir, name, out, PATH_MAX - 1);
	out[length < 0 ? 0 : length] = '\0';
}

/* The kernel marks a bind whose source has been deleted, such as the node of a disk that has gone.
 * It is mounted all the same. */
static bool drop_deleted_mark(int fd, char *name)
{
	static const char mark[] = " (deleted)";
	size_t length = strlen(name);
	struct statx status;

	if (length <= strlen(mark) || strcmp(name + length - strlen(mark), mark) != 0 ||
	    statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) < 0 ||
	    !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
		return false;
	name[length - strlen(mark)] = '\0';
	return true;
}

int caller_resolve(const struct caller *caller, const char *path, int flags, char real[PATH_MAX])
{
	AUTO_FD int found = open_as_caller(caller, path, flags);
	char link[32];

	if (found < 0)
		return found;
	snprintf(link, sizeof link, "self/fd/%d", found);

	ssize_t length = readlinkat(caller->proc_fd, link, real, PATH_MAX - 1);
	if (length < 0)
		return -errno;
	real[length] = '\0';
	if (length == PATH_MAX - 1)
		return -ENAMETOOLONG;
	/* The name is only the kernel's description: of a pipe, a deleted file, or a place in
	 * another namespace. What counts is what it leads to from here. */
	if (real[0] != '/')
		return -ENOENT;

	int named = open_path(AT_FDCWD, real, O_NOFOLLOW, RESOLVE_NO_SYMLINKS);
	if (named == -ENOENT && drop_deleted_mark(found, real))
		named = open_path(AT_FDCWD, real, O_NOFOLLOW, RESOLVE_NO_SYMLINKS);
	return named;
}
