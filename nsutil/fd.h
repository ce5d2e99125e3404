/* fd.h: descriptors with one owner.
 *
 * Arguments are borrowed, returned descriptors belong to the caller, and fd_take() marks a
 * transfer. Every descriptor is close-on-exec. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "nsutil/err.h"

/* Closes *fd unless it is negative, and sets it to -1. Keeps errno. */
void fd_close(int *fd);

/* Closes the variable when it leaves scope. Initialise it where it is declared. */
#define AUTO_FD __attribute__((cleanup(fd_close)))

static inline int fd_take(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}

/* Writes all of `data`. Returns 0, or -1 with errno set. */
int fd_write_all(int fd, const void *data, size_t size);

/* Reads to the end of the file. Returns the bytes followed by a NUL, which the caller frees, and
 * their count in *size unless that is NULL. More than `limit` bytes is ERR_INVALID. */
char *fd_read_all(int fd, size_t limit, size_t *size, struct err *e);

/* fd_read_all() of a file, opened relative to dir_fd. The error names the file. */
char *file_read(int dir_fd, const char *path, size_t limit, size_t *size, struct err *e);

/* Sends a message over a Unix socket, with a copy of `fd` unless that is -1. Returns 0, or -1 with
 * errno set. */
int fd_send_with(int socket, const void *data, size_t size, int fd);
/* Like recv(). A descriptor that comes with the bytes replaces *fd, which is closed. */
ssize_t fd_receive(int socket, void *data, size_t size, int *fd);

enum {
	FD_LIST_MAX = 4
};

struct fd_list {
	int list[FD_LIST_MAX];
	unsigned count;
};

/* Leaves it empty. Keeps errno. */
void fd_list_close(struct fd_list *fds);
#define AUTO_FD_LIST __attribute__((cleanup(fd_list_close)))

/* The two above, for several descriptors. What *fds held is closed in any case. */
int fd_send_list(int socket, const void *data, size_t size, const struct fd_list *fds);
ssize_t fd_receive_list(int socket, void *data, size_t size, struct fd_list *fds);

/* Closes every descriptor above 2 that is not in `keep`. For a child process after fork(). */
void fd_close_others(const int *keep, size_t count);

/* What may pile up gets a share of the limit on open files, in sixteenths. The last four are kept
 * for workers, the plugin and the checkpoint. */
enum fd_share {
	FD_SHARE_GRPC_CLIENTS = 7,
	FD_SHARE_OTHER_CLIENTS = 1, /* for each of two sockets */
	FD_SHARE_PINS = 3
};
size_t fd_share_size(enum fd_share share);

/* The id of the mount that `fd` is on, or -1. Asks /proc, and never the filesystem. */
int fd_mount_id(int proc_fd, int fd);
