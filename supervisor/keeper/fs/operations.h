/* operations.h: the requests that a keeper answers, and what their files share.
 *
 * The others get ENOSYS: an ioctl is refused, and the kernel does copy_file_range() by itself. */
#pragma once

#include "supervisor/keeper/fs/call.h"

/* Serves the filesystem on a mounted /dev/fuse, in two steps: before confinement, and after it with
 * threads_start(). */
int operations_open(int fuse_fd);

/* names.c */
void names_add_operations(struct fuse_lowlevel_ops *operations);
/* Enters what `path` names under `name` in call->inode, and counts a lookup. Needs the lock. */
int names_enter(struct fs_call *call, const char *name, struct source_fd *path,
		struct fuse_entry_param *entry);

/* attributes.c */
void attributes_add_operations(struct fuse_lowlevel_ops *operations);
/* For how long the kernel may keep them. */
double attributes_timeout(const struct stat *status);
void attributes_expire(const struct kept_inode *inode);

/* files.c */
void files_add_operations(struct fuse_lowlevel_ops *operations);
/* close() does not wait for its release, which the next request can overtake. This waits a moment
 * for those that seem to be on their way, and returns whether there were any. Needs the lock. */
bool files_await_releases(struct kept_inode *inode);

/* io.c */
void io_add_operations(struct fuse_lowlevel_ops *operations);

/* directories.c */
void directories_add_operations(struct fuse_lowlevel_ops *operations);

/* locks.c */
void locks_add_operations(struct fuse_lowlevel_ops *operations);
/* When a process has closed a descriptor of the inode, and when an open file has gone. */
void locks_release_owner(struct kept_inode *inode, uint64_t id);
void locks_release_file(const struct kept_file *file);
