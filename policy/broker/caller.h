/* caller.h: the thread whose call is brokered: its memory, its descriptors and its view of paths.
 *
 * Functions return minus an errno on failure, which is fit to be the call's own result. */
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct caller {
	int proc_fd; /* borrowed */
	pid_t thread;
	int dir, memory, cwd;
};

/* Call caller_close() even if it fails. */
int caller_open(struct caller *caller, int proc_fd, pid_t thread);
void caller_close(struct caller *caller);

/* Moves this process into the caller's mount namespace and root. */
int caller_join(struct caller *caller);

int caller_read(const struct caller *caller, uint64_t address, void *out, size_t size);
int caller_write(const struct caller *caller, uint64_t address, const void *data, size_t size);
/* A null address gives "". */
int caller_read_text(const struct caller *caller, uint64_t address, char out[PATH_MAX]);

/* Returns a copy of one of its descriptors. */
int caller_copy_fd(const struct caller *caller, int fd);

/* Finds what `path` means to the caller, whom this process has joined. Writes the name that has no
 * symlink in it to `real`, and returns an O_PATH descriptor that was opened by that name. `flags`
 * is 0 or O_NOFOLLOW. */
int caller_resolve(const struct caller *caller, const char *path, int flags, char real[PATH_MAX]);

int enter_namespace(int mount_ns, int root);

/* Opens (O_PATH) a path in which no symlink may be followed. */
int open_real_path(const char *path);

/* A system call's result, with minus errno in place of -1. */
long result_or_errno(long result);
/* Describes the working directory or descriptor at which `path` starts; "" if it starts at the
 * root. Asks no filesystem anything. */
void caller_name_start(const struct caller *caller, const char *path, char out[PATH_MAX]);
