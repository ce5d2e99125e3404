/* inodes.h: what the kernel knows of a kept filesystem, and the rule for what outlives a daemon.
 *
 * An inode is a name in a directory, since nothing else means the same to the next daemon. So each
 * hard link has one of its own. Only those that are in use, and the latest others, have a
 * descriptor. Every function but inode_of() needs the lock. */
#pragma once

#include <sys/queue.h>
#include <sys/stat.h>

#include "supervisor/keeper/fs/source.h"

/* One open() of a regular file. */
struct kept_file {
	LIST_ENTRY(kept_file) entry;
	struct kept_inode *inode;
	struct source_fd *fd; /* NULL from a death until it is next used */
	int flags;
	uid_t uid;
	gid_t gid;
	unsigned borrowers; /* requests that use it, though they do not name it */
	bool flocked, released;
	bool closing;   /* its last request was a flush, so its release is probably on its way */
	off_t read_end; /* of its last read */
	bool skips;     /* it has been waited for in vain since it last read in sequence */
};

/* The record locks of one process, or of one open file, on one inode (locks.c). */
struct lock_owner {
	LIST_ENTRY(lock_owner) entry;
	uint64_t id;
	const struct kept_file *file; /* through which it first asked */
	struct source_fd *fd;
	unsigned users;
	bool holds;
	off_t first, last; /* all that it holds lies between these */
};

TAILQ_HEAD(inode_list, kept_inode);

struct kept_inode {
	struct kept_inode *parent; /* NULL for the root, and once it has lost its name */
	char *name;
	uint64_t lookups; /* the kernel's */
	unsigned children, holds;
	ino_t number; /* as workloads see it */

	struct source_fd *path; /* O_PATH; may be NULL */
	ino_t source_number;
	uint64_t source; /* fs.deaths when it was last found there */
	struct inode_list *list;
	TAILQ_ENTRY(kept_inode) entry;

	/* As the kernel was last told. */
	mode_t mode;
	uid_t uid;
	gid_t gid;
	off_t size;
	struct timespec mtime;

	LIST_HEAD(, kept_file) files;
	LIST_HEAD(, lock_owner) lock_owners;
	bool linked;   /* it has been seen to have another name */
	bool written;  /* since it last had no open file */
	bool resuming; /* some of `files` may have no descriptor */
	bool failed;   /* for good */
};

struct kept_inode *inode_of(fuse_ino_t id);
fuse_ino_t inode_id(const struct kept_inode *inode);

struct kept_inode *inode_find(struct kept_inode *parent, const char *name);
/* The new inode takes the name from any other, and is held. NULL if memory has run out. */
struct kept_inode *inode_new(struct kept_inode *parent, const char *name,
			     const struct stat *status);
/* Frees it once nothing refers to it. Takes NULL. */
void inode_unhold(struct kept_inode *inode);
void inode_forget(struct kept_inode *inode, uint64_t lookups);

/* Takes the name from any other. Without memory it is left with no name. */
void inode_set_name(struct kept_inode *inode, struct kept_inode *parent, const char *name);
void inode_remove_name(struct kept_inode *inode);

/* Gives it the descriptor of what the source has under its name. False if that is another file: the
 * inode has then lost its name, and has failed if it was open under an earlier daemon. */
bool inode_bind(struct kept_inode *inode, struct source_fd *path, const struct stat *status);
/* After it has been used, opened or closed. */
void inode_touch(struct kept_inode *inode);
/* Notes what the kernel is about to be told, and puts the inode's own number in. */
void inode_note(struct kept_inode *inode, struct stat *status);
bool inode_has_same_content(const struct kept_inode *inode, const struct stat *status);

/* Its open files give EIO from now on, and its name is free for a new inode. */
void inode_fail(struct kept_inode *inode);

/* The source has gone: fails what may have lost something, and drops every descriptor. */
void inodes_detach(void);
/* Drops the descriptors that nothing needs. */
void inodes_trim(void);
/* Whether there are many more inodes than when this last said so. */
bool inodes_take_crowded(void);
