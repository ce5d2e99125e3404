#include "supervisor/state/checkpoint/store_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"

/* A failed fallocate() on tmpfs frees its whole range, even what was held before; so the range of
 * one call is small, and always the same. */
enum {
	CHUNK = 32 << 10
};

/* A lasting effect: a crash point on each side of `call`, and a chance to fail in its place. */
#define EFFECT(name, call)                                                                         \
	({                                                                                         \
		CRASH_POINT("store." name ".before");                                              \
		int outcome = FAULT_INJECTED("store." name) ? -1 : TEMP_FAILURE_RETRY(call);       \
		CRASH_POINT("store." name ".after");                                               \
		outcome;                                                                           \
	})

int store_file_write(struct store_file *file, const void *data, size_t size)
{
	if (EFFECT("write", fd_write_all(file->fd, data, size)) < 0)
		return -1;
	file->end += size;
	return 0;
}

int store_file_sync(struct store_file *file)
{
	return EFFECT("sync", fdatasync(file->fd));
}

/* Where space cannot be held, it must at least be free. */
static int check_free_space(int fd, off_t size)
{
	struct statvfs disk;

	if (fstatvfs(fd, &disk) < 0 || disk.f_blocks == 0 || disk.f_frsize == 0 ||
	    disk.f_bavail > (fsblkcnt_t)size / disk.f_frsize)
		return 0;
	errno = ENOSPC;
	return -1;
}

int store_file_hold(struct store_file *file, off_t size)
{
	if (file->allocated < file->end)
		file->allocated = file->end;
	if (file->allocated >= file->end + size)
		return 0;
	if (FAULT_INJECTED("store.reserve"))
		return -1;
	while (file->allocated < file->end + size) {
		off_t length = CHUNK - file->allocated % CHUNK;

		if (TEMP_FAILURE_RETRY(
			    fallocate(file->fd, FALLOC_FL_KEEP_SIZE, file->allocated, length)) < 0)
			return errno == EOPNOTSUPP || errno == ENOSYS
				       ? check_free_space(file->fd, size)
				       : -1;
		file->allocated += length;
	}
	return 0;
}

int store_file_cut(struct store_file *file)
{
	file->allocated = 0;
	return EFFECT("truncate", ftruncate(file->fd, file->end));
}

int store_dir_sync(int dir_fd)
{
	/* EINVAL: this filesystem has no such thing as syncing a directory. */
	return EFFECT("sync-dir", fsync(dir_fd)) < 0 && errno != EINVAL ? -1 : 0;
}

int store_dir_rename(int dir_fd, const char *from, const char *to)
{
	return EFFECT("rename", renameat(dir_fd, from, dir_fd, to));
}

int store_dir_link(int dir_fd, const char *from, const char *to)
{
	return EFFECT("link", linkat(dir_fd, from, dir_fd, to, 0));
}
