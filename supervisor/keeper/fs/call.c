#include "supervisor/keeper/fs/call.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "nsutil/clock.h"
#include "supervisor/keeper/fs/threads.h"

enum {
	/* A request that kills every daemon must not do so for ever. */
	ATTEMPTS_MAX = 8,
	/* An interrupt does not say whether its signal is fatal, and few programs expect EINTR from
	 * a file. So a short pause is sat out. */
	INTERRUPT_DELAY_MS = 2000,
	BRIEF_WAIT_MS = 2000,
	/* A daemon with several descriptors aborts the requests of each before its connection ends.
	 */
	ABORT_WAIT_MS = 500
};

bool call_is_current(const struct fs_call *call)
{
	return call->source == fs.deaths;
}

bool call_has_lost_source(const struct fs_call *call)
{
	return !call_is_current(call) || source_has_ended(call->connection);
}

int call_hold_fd(struct fs_call *call, struct source_fd *fd)
{
	assert(call->fd_count < CALL_HELD_MAX);
	call->fds[call->fd_count++] = source_fd_ref(fd);
	return fd->fd;
}

void call_hold_inode(struct fs_call *call, struct kept_inode *inode)
{
	assert(call->inode_count < CALL_HELD_MAX);
	call->inodes[call->inode_count++] = inode;
	inode->holds++;
}

/* With ESTALE the kernel looks a path up again, and so finds the inode that has taken its place. */
static int failure_of(const struct fs_call *call)
{
	return !call->inode->failed ? 0 : call->file ? EIO : ESTALE;
}

static int await_source(struct fs_call *call)
{
	for (;;) {
		source_check();
		if (call->inode->failed)
			return failure_of(call);
		if (fs.root)
			break;

		int64_t now = clock_now_ms(), interrupted = thread_interrupted_ms();
		int64_t give_up = interrupted ? interrupted + INTERRUPT_DELAY_MS : INT64_MAX;
		if (fs.stopping || now >= fs.pause_end_ms)
			return ENOTCONN;
		if (now >= give_up)
			return EINTR;

		int64_t end = fs.pause_end_ms;
		if (call->waits_briefly)
			end = MIN(end, end - fs.timeout_ms + BRIEF_WAIT_MS);
		call->gave_up = now >= end;
		if (call->gave_up)
			return ENOTCONN;
		fs_wait(MIN(give_up, end));
	}
	call->source = fs.deaths;
	call->connection = source_fd_ref(fs.connection);
	return 0;
}

static bool has_died(const struct fs_call *call)
{
	int64_t end = call->error == ECONNABORTED ? clock_now_ms() + ABORT_WAIT_MS : 0;

	while (!source_has_ended(call->connection)) {
		if (!end || clock_now_ms() >= end)
			return false;
		usleep(1000);
	}
	return true;
}

/* Returns whether to repeat it. */
static bool end_attempt(struct fs_call *call)
{
	bool died = call->error && has_died(call);

	fs_lock();
	if (died && call_is_current(call))
		source_detach();
	died = call->error && !call_is_current(call);
	while (call->fd_count > 0)
		source_fd_drop(&call->fds[--call->fd_count]);
	while (call->inode_count > 0)
		inode_unhold(call->inodes[--call->inode_count]);
	source_fd_drop(&call->connection);
	fs_unlock();

	if (died)
		call->error = EIO;
	return died && !call->changing && call->attempts < ATTEMPTS_MAX;
}

bool call_next(struct fs_call *call)
{
	const struct fuse_ctx *caller = fuse_req_ctx(call->req);

	if (call->attempts == 0 && call->file)
		call->inode = call->file->inode;
	if (call->attempts == 0 && !call->uninterruptible)
		thread_allow_interrupt(call->req);
	if (call->attempts == 0 || end_attempt(call)) {
		call->attempts++;
		call->error = thread_act_as(caller->uid, caller->gid);
		fs_lock();
		call->error = call->error ?: await_source(call);
		fs_unlock();
		if (!call->error)
			return true;
	}
	call_forbid_interrupt(call);
	/* The kernel would take it for the keeper's word, and never send such a request again. */
	if (call->error == ENOSYS)
		call->error = EOPNOTSUPP;
	return false;
}

void call_forbid_interrupt(struct fs_call *call)
{
	if (!call->uninterruptible)
		thread_forbid_interrupt(call->req);
	call->uninterruptible = true;
}

static struct source_fd *path_of(const struct kept_inode *inode)
{
	return inode_id(inode) == FUSE_ROOT_ID ? fs.root : inode->path;
}

/* Finds an inode in its parent, which has a descriptor. Gives the lock up meanwhile. One name at a
 * time and with no link followed, so nothing that a daemon answers leads out of its mount. */
static int find_again(struct fs_call *call, struct kept_inode *inode)
{
	struct kept_inode *parent = inode->parent;
	struct source_fd *dir = source_fd_ref(path_of(parent));
	char *name = strdup(inode->name);
	struct stat status;

	inode->holds++;
	parent->holds++;
	fs_unlock();

	struct source_fd *path =
		name ? source_fd_new(openat(dir->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC)) : NULL;
	int error = path ? errno_of(fstat(path->fd, &status)) : errno;

	fs_lock();
	if (name && (inode->path || inode_find(parent, name) != inode))
		error = 0; /* another request has found or moved it */
	else if (path && !error && call_is_current(call))
		inode_bind(inode, path, &status);
	source_fd_drop(&path);
	source_fd_drop(&dir);
	inode_unhold(inode);
	inode_unhold(parent);
	free(name);
	return error == ENOENT ? ESTALE : error;
}

/* Needs the lock, and gives it up meanwhile. */
static int find_path(struct fs_call *call, struct kept_inode *inode)
{
	for (;;) {
		if (!call_is_current(call))
			return ENOTCONN;
		if (path_of(inode))
			return 0;

		struct kept_inode *first = inode;
		while (first->parent && !path_of(first->parent))
			first = first->parent;

		int error = first->parent ? find_again(call, first) : ESTALE;
		if (error)
			return error;
	}
}

int call_open(int path_fd, int flags, struct source_fd **fd)
{
	char name[FD_NAME_SIZE];

	flags &= ~(O_CREAT | O_EXCL | O_NOFOLLOW);
	*fd = source_fd_new(open(fd_name(name, path_fd), flags | O_CLOEXEC));
	if (!*fd)
		return errno;
	/* The daemon has seen the flag. From here on each write says whether it appends, since a
	 * mapping's pages must not.
	 */
	return flags & O_APPEND ? errno_of(fcntl((*fd)->fd, F_SETFL, flags & ~O_APPEND)) : 0;
}

/* Needs the lock, and gives it up meanwhile. */
static int open_again(struct fs_call *call, struct kept_file *file)
{
	const struct fuse_ctx *caller = fuse_req_ctx(call->req);
	struct source_fd *fd = NULL;
	int error = thread_act_as(file->uid, file->gid) ?: find_path(call, file->inode);

	if (!error) {
		struct source_fd *path = source_fd_ref(file->inode->path);

		fs_unlock();
		error = call_open(path->fd, file->flags & ~O_TRUNC, &fd);
		fs_lock();
		source_fd_drop(&path);
	}
	if (call_has_lost_source(call))
		error = ENOTCONN;
	else if (error == ESTALE || error == ENOENT)
		inode_fail(file->inode);
	if (!error && !file->fd && !file->inode->failed)
		file->fd = source_fd_ref(fd);
	source_fd_drop(&fd);
	error = thread_act_as(caller->uid, caller->gid) ?: error;
	return file->inode->failed ? EIO : error;
}

int call_resume_files(struct fs_call *call, struct kept_inode *inode)
{
	struct kept_file *file = LIST_FIRST(&inode->files);
	int error = 0;

	while (inode->resuming && file && !error) {
		if (file->fd || file->released) {
			file = LIST_NEXT(file, entry);
			continue;
		}
		file->borrowers++;
		error = open_again(call, file);
		file->borrowers--;
		fs_wake();
		file = LIST_FIRST(&inode->files);
	}
	if (!error)
		inode->resuming = false;
	return inode->failed ? 0 : error;
}

int call_path(struct fs_call *call, struct kept_inode *inode, int *fd)
{
	fs_lock();
	call_hold_inode(call, inode);

	int error = find_path(call, inode);
	if (!error) {
		*fd = call_hold_fd(call, path_of(inode));
		inode_touch(inode);
		call_resume_files(call, inode);
	}
	fs_unlock();
	return error;
}

int call_file(struct fs_call *call, struct kept_file *file, int *fd)
{
	fs_lock();
	file->closing = false;

	int error = !call_is_current(call) ? ENOTCONN : file->fd ? 0 : open_again(call, file);
	if (!error && fd)
		*fd = call_hold_fd(call, file->fd);
	if (!error)
		call_resume_files(call, file->inode);
	fs_unlock();
	return error;
}

int call_begin_write(struct fs_call *call)
{
	fs_lock();

	int error = call_is_current(call) ? failure_of(call) : ENOTCONN;
	if (!error) {
		call->changing = true;
		call->inode->written = !LIST_EMPTY(&call->inode->files);
	}
	fs_unlock();
	return error;
}
