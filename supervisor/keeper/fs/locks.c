/* Locks are taken on the source, so a daemon that shares them between nodes still does.
 *
 * The source would take all record locks for one process's. So each owner's are held as the locks
 * of an open file of its own: at first the one that it asks through, which saves the daemon an
 * open. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/param.h>

#include "supervisor/keeper/fs/operations.h"
#include "supervisor/keeper/fs/threads.h"

/* Some threads must be left for the requests that unlock. */
static atomic_uint waiting;

static bool begin_wait(void)
{
	if (++waiting <= THREADS_MAX / 2)
		return true;
	waiting--;
	return false;
}

static struct lock_owner *find_owner(const struct kept_inode *inode, uint64_t id)
{
	struct lock_owner *owner;

	LIST_FOREACH(owner, &inode->lock_owners, entry)
		if (owner->id == id)
			return owner;
	return NULL;
}

static struct lock_owner *use_owner(struct kept_file *file, uint64_t id)
{
	struct lock_owner *owner = find_owner(file->inode, id);

	if (!owner && (owner = malloc(sizeof *owner))) {
		*owner = (struct lock_owner){ .id = id, .file = file };
		LIST_INSERT_HEAD(&file->inode->lock_owners, owner, entry);
	}
	if (owner)
		owner->users++;
	return owner;
}

static void leave_owner(struct lock_owner *owner)
{
	if (--owner->users > 0 || owner->holds)
		return;
	LIST_REMOVE(owner, entry);
	source_fd_drop(&owner->fd);
	free(owner);
}

static bool is_taken(const struct kept_file *file)
{
	const struct lock_owner *owner;

	LIST_FOREACH(owner, &file->inode->lock_owners, entry)
		if (owner->fd == file->fd)
			return true;
	return false;
}

/* Needs the lock, and gives it up meanwhile. */
static int give_descriptor(struct fs_call *call, struct lock_owner *owner)
{
	struct kept_file *file = call->file;
	int error = 0;

	if (!file->fd)
		return ENOTCONN;

	struct source_fd *fd = source_fd_ref(file->fd);
	if (is_taken(file)) {
		struct source_fd *taken = fd;

		fs_unlock();
		error = call_open(taken->fd, file->flags & O_ACCMODE, &fd);
		fs_lock();
		source_fd_drop(&taken);
	}
	if (!error && (!call_is_current(call) || file->inode->failed))
		error = EIO;
	if (!error && !owner->fd)
		owner->fd = source_fd_ref(fd);
	source_fd_drop(&fd);
	return error;
}

static void note_range(struct lock_owner *owner, const struct flock *lock)
{
	off_t first = lock->l_start, last = lock->l_len ? first + (lock->l_len - 1) : INT64_MAX;

	if (lock->l_type == F_UNLCK) {
		owner->holds = owner->holds && (first > owner->first || last < owner->last);
		return;
	}
	owner->first = owner->holds ? MIN(owner->first, first) : first;
	owner->last = owner->holds ? MAX(owner->last, last) : last;
	owner->holds = true;
}

static int try_record_lock(struct fs_call *call, uint64_t id, int command, struct flock *lock)
{
	/* The file's descriptor may have the lock that this waits for, so a death must close it. */
	int error = call_file(call, call->file, NULL);

	if (error)
		return error;
	fs_lock();

	struct lock_owner *owner = use_owner(call->file, id);
	error = !owner ? ENOLCK : owner->fd ? 0 : give_descriptor(call, owner);
	if (owner && !error) {
		int fd = call_hold_fd(call, owner->fd);

		fs_unlock();
		lock->l_pid = 0;
		error = errno_of(fcntl(fd, command, lock));
		fs_lock();
		/* It holds locks through a descriptor that was not opened for this kind. */
		if (error == EBADF)
			error = ENOLCK;
		if (call_has_lost_source(call))
			error = ENOTCONN;
		if (!error && command != F_OFD_GETLK)
			note_range(owner, lock);
	}
	if (owner)
		leave_owner(owner);
	fs_unlock();
	return error;
}

static void on_getlk(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info, struct flock *lock)
{
	(void)id;
	struct fs_call call = { .req = req, .file = file_of(info) };
	struct flock found = *lock;

	while (call_next(&call)) {
		found = *lock;
		call.error = try_record_lock(&call, info->lock_owner, F_OFD_GETLK, &found);
	}
	found.l_pid = 0;
	if (call.error)
		fuse_reply_err(req, call.error);
	else
		fuse_reply_lock(req, &found);
}

static bool awaited_releases(struct kept_inode *inode)
{
	fs_lock();

	bool awaited = files_await_releases(inode);
	fs_unlock();
	return awaited;
}

static void on_setlk(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info, struct flock *lock,
		     int waits)
{
	(void)id;
	struct fs_call call = { .req = req, .file = file_of(info) };

	waits = waits && lock->l_type != F_UNLCK;
	if (waits && !begin_wait()) {
		fuse_reply_err(req, ENOLCK);
		return;
	}
	while (call_next(&call)) {
		call.error = try_record_lock(&call, info->lock_owner,
					     waits ? F_OFD_SETLKW : F_OFD_SETLK, lock);
		if (call.error == EAGAIN && !waits && awaited_releases(call.inode))
			call.error = try_record_lock(&call, info->lock_owner, F_OFD_SETLK, lock);
	}
	waiting -= waits != 0;
	fuse_reply_err(req, call.error);
}

/* Needs the lock, and gives it up meanwhile. */
static void unlock_all(struct lock_owner *owner)
{
	struct source_fd *fd = owner->fd ? source_fd_ref(owner->fd) : NULL;

	owner->users++;
	owner->holds = false;
	owner->file = NULL;
	fs_unlock();
	if (fd)
		fcntl(fd->fd, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
	fs_lock();
	source_fd_drop(&fd);
	leave_owner(owner);
}

void locks_release_owner(struct kept_inode *inode, uint64_t id)
{
	fs_lock();

	struct lock_owner *owner = find_owner(inode, id);
	if (owner)
		unlock_all(owner);
	fs_unlock();
}

void locks_release_file(const struct kept_file *file)
{
	fs_lock();
	for (struct lock_owner *owner = LIST_FIRST(&file->inode->lock_owners); owner;) {
		bool is_its = owner->file == file;

		if (is_its)
			unlock_all(owner);
		owner = is_its ? LIST_FIRST(&file->inode->lock_owners) : LIST_NEXT(owner, entry);
	}
	fs_unlock();
}

static int try_flock(struct fs_call *call, int operation)
{
	int fd, error = call_file(call, call->file, &fd);

	if (error)
		return error;
	error = errno_of(flock(fd, operation));
	fs_lock();
	if (call_has_lost_source(call))
		error = ENOTCONN;
	if (!error)
		call->file->flocked = !(operation & LOCK_UN);
	fs_unlock();
	return error;
}

static void on_flock(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info, int operation)
{
	(void)id;
	struct fs_call call = { .req = req, .file = file_of(info) };
	bool waits = !(operation & (LOCK_NB | LOCK_UN));

	if (waits && !begin_wait()) {
		fuse_reply_err(req, ENOLCK);
		return;
	}
	while (call_next(&call)) {
		call.error = try_flock(&call, operation);
		if (call.error == EAGAIN && awaited_releases(call.inode))
			call.error = try_flock(&call, operation);
	}
	waiting -= waits;
	fuse_reply_err(req, call.error);
}

void locks_add_operations(struct fuse_lowlevel_ops *operations)
{
	operations->getlk = on_getlk;
	operations->setlk = on_setlk;
	operations->flock = on_flock;
}
