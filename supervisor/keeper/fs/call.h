/* call.h: one request of the kernel, which is tried on one daemon after another.
 *
 *	struct fs_call call = { .req = req, .inode = inode_of(id) };
 *
 *	while (call_next(&call))
 *		call.error = try_something(&call, ...);
 *	reply, with call.error
 *
 * An attempt runs as the caller. What it is given stays valid until it returns, and is not its to
 * close. One that fails because the daemon has died is repeated after the pause, unless it has set
 * `changing`: nobody knows whether a change took effect, so that gives EIO. */
#pragma once

#include <errno.h>

#include "supervisor/keeper/fs/inodes.h"

enum {
	CALL_HELD_MAX = 6
};

struct fs_call {
	fuse_req_t req;
	struct kept_inode *inode;
	struct kept_file *file; /* if the request names one; `inode` then follows from it */
	bool uninterruptible;
	bool waits_briefly; /* it sits out only the start of a pause... */

	bool gave_up; /* ...and has ended for that, with ENOTCONN */
	bool changing;
	int error;

	/* Private. */
	unsigned attempts, fd_count, inode_count;
	uint64_t source;
	struct source_fd *connection, *fds[CALL_HELD_MAX];
	struct kept_inode *inodes[CALL_HELD_MAX];
};

/* Ends an attempt, and begins the next if there is to be one. Never leaves ENOSYS as the error. */
bool call_next(struct fs_call *call);

/* For what follows a change that has been made: EINTR would say that it was not. */
void call_forbid_interrupt(struct fs_call *call);

/* An O_PATH descriptor of an inode, which keeps it until the attempt ends. */
int call_path(struct fs_call *call, struct kept_inode *inode, int *fd);
/* The descriptor of an open file, which is opened again after a death. */
int call_file(struct fs_call *call, struct kept_file *file, int *fd);
/* Opens what a descriptor names, as the caller or whoever the thread acts as. */
int call_open(int path_fd, int flags, struct source_fd **fd);
/* Just before a request that changes the content of call->inode. */
int call_begin_write(struct fs_call *call);

/* These need the lock. */

/* Whether the attempt's source is still the keeper's. What came from another must not be kept. */
bool call_is_current(const struct fs_call *call);
/* Whether it is not, or its daemon has gone and no request has noticed yet. */
bool call_has_lost_source(const struct fs_call *call);
/* Opens all of an inode's files again once it has been found after a death. Later, its name might
 * be another file's, which most daemons would open in its place. Gives the lock up meanwhile. After
 * an error, the inode's next use tries again. */
int call_resume_files(struct fs_call *call, struct kept_inode *inode);
/* Keep a descriptor or an inode until the attempt ends. */
int call_hold_fd(struct fs_call *call, struct source_fd *fd);
void call_hold_inode(struct fs_call *call, struct kept_inode *inode);

static inline int errno_of(long result)
{
	return result < 0 ? errno : 0;
}

static inline struct kept_file *file_of(const struct fuse_file_info *info)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	return (struct kept_file *)(uintptr_t)info->fh;
}
