/* Requests that open, sync and close regular files. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "nsutil/clock.h"
#include "supervisor/keeper/fs/operations.h"
#include "supervisor/keeper/fs/threads.h"

enum {
	RELEASE_WAIT_MS = 100
};

static bool is_closing(const struct kept_inode *inode)
{
	const struct kept_file *file;

	LIST_FOREACH(file, &inode->files, entry)
		if (file->closing)
			return true;
	return false;
}

bool files_await_releases(struct kept_inode *inode)
{
	struct kept_file *file;

	if (!is_closing(inode))
		return false;
	for (int64_t end = clock_now_ms() + RELEASE_WAIT_MS;
	     is_closing(inode) && clock_now_ms() < end;)
		fs_wait(end);
	/* Those that are left have another descriptor. */
	LIST_FOREACH(file, &inode->files, entry)
		file->closing = false;
	return true;
}

static bool is_writer(const struct kept_file *file)
{
	return (file->flags & O_ACCMODE) != O_RDONLY;
}

/* Needs the lock. */
static void add_file(struct kept_inode *inode, struct kept_file *file, struct source_fd *fd,
		     bool written)
{
	file->inode = inode;
	file->fd = source_fd_ref(fd);
	LIST_INSERT_HEAD(&inode->files, file, entry);
	inode->written = inode->written || written;
	inode_touch(inode);
}

static void release(struct kept_file *file)
{
	struct kept_inode *inode = file->inode;

	locks_release_file(file);
	fs_lock();
	/* A mapping outlasts its file's last flush, so no request may have noticed a death yet. */
	if (inode->written)
		source_check();
	file->released = true;
	while (file->borrowers > 0)
		fs_wait(clock_now_ms() + RELEASE_WAIT_MS);
	source_fd_drop(&file->fd);
	fs_unlock();

	/* Only now that the daemon has been told. */
	fs_lock();
	inode->holds++;
	LIST_REMOVE(file, entry);
	inode->written = inode->written && !LIST_EMPTY(&inode->files);
	inode_touch(inode);
	inode_unhold(inode);
	fs_wake();
	fs_unlock();
	free(file);
}

static struct kept_file *new_file(fuse_req_t req, struct fuse_file_info *info)
{
	const struct fuse_ctx *caller = fuse_req_ctx(req);
	struct kept_file *file = malloc(sizeof *file);

	if (file)
		*file = (struct kept_file){ .flags = info->flags,
					    .uid = caller->uid,
					    .gid = caller->gid };
	info->fh = (uintptr_t)file;
	return file;
}

/* The kernel has checked the caller's permission against the attributes that it has cached. If they
 * are out of date, ESTALE has it check again. */
static int check_attributes(struct fs_call *call, int fd, struct stat *status)
{
	struct kept_inode *inode = call->inode;

	if (fstat(fd, status) < 0)
		return errno;
	fs_lock();

	bool current = call_is_current(call), same = inode_has_same_content(inode, status);
	bool permitted = inode->mode == status->st_mode && inode->uid == status->st_uid &&
			 inode->gid == status->st_gid;
	if (current)
		inode_note(inode, status);
	fs_unlock();
	if (!current)
		return ENOTCONN;
	if (!same || !permitted)
		attributes_expire(inode);
	return permitted || !fs.default_permissions || fs.cache_seconds == 0 ? 0 : ESTALE;
}

/* The kernel leaves it to us to clear set-ID bits, and the source would not for the keeper. */
static int prepare_truncation(struct fs_call *call, int path)
{
	char name[FD_NAME_SIZE];
	struct stat status;
	int error = check_attributes(call, path, &status) ?: call_begin_write(call);

	if (error)
		return error;

	mode_t set_id = status.st_mode & (status.st_mode & S_IXGRP ? S_ISUID | S_ISGID : S_ISUID);
	if (!set_id || !fs.default_permissions || fuse_req_ctx(call->req)->uid == 0)
		return 0;
	error = errno_of(chmod(fd_name(name, path), status.st_mode & ALLPERMS & ~set_id));
	attributes_expire(call->inode);
	return error;
}

static int try_open(struct fs_call *call, struct kept_file *file, struct stat *status)
{
	bool truncates = file->flags & O_TRUNC;
	struct source_fd *fd = NULL;
	int path, error;

	fs_lock();
	if (call->inode->written)
		files_await_releases(call->inode);
	fs_unlock();
	if ((error = call_path(call, call->inode, &path)) ||
	    (truncates && (error = prepare_truncation(call, path))))
		return error;
	error = call_open(path, file->flags, &fd);
	if (!error && !truncates)
		error = check_attributes(call, fd->fd, status);
	fs_lock();
	if (!error && (!call_is_current(call) || call->inode->failed))
		error = ESTALE;
	if (!error)
		add_file(call->inode, file, fd, truncates);
	source_fd_drop(&fd);
	fs_unlock();
	/* Its name may be another file's by now. */
	return error == ENOENT ? ESTALE : error;
}

static void on_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct fs_call call = { .req = req, .inode = inode_of(id) };
	struct kept_file *file = new_file(req, info);
	struct stat status = { .st_size = -1 };

	while (call_next(&call))
		call.error = file ? try_open(&call, file, &status) : ENOMEM;
	if (call.error) {
		free(file);
		fuse_reply_err(req, call.error);
		return;
	}
	/* Some daemons make a file up as it is read, and give it no size. */
	info->direct_io = status.st_size == 0 && (info->flags & O_ACCMODE) == O_RDONLY;
	if (fuse_reply_open(req, info) == -ENOENT)
		release(file);
}

/* The kernel has found no such name, and has checked only that the caller may make one. So a file
 * that another node has made since is not opened here: ESTALE has the kernel start again. */
static int try_create(struct fs_call *call, const char *name, mode_t mode, struct kept_file *file,
		      struct fuse_entry_param *entry)
{
	char own_name[FD_NAME_SIZE];
	int dir, error = call_path(call, call->inode, &dir);

	if (error)
		return error;
	call->changing = true;
	umask(fuse_req_ctx(call->req)->umask);

	struct source_fd *path = NULL,
			 *fd = source_fd_new(openat(
				 dir, name, file->flags | O_CREAT | O_EXCL | O_CLOEXEC, mode));
	if (!fd)
		return errno == EEXIST && !(file->flags & O_EXCL) ? ESTALE : errno;
	call_forbid_interrupt(call);
	/* See call_open(). */
	if (((file->flags & O_APPEND) && fcntl(fd->fd, F_SETFL, file->flags & ~O_APPEND) < 0) ||
	    !(path = source_fd_new(open(fd_name(own_name, fd->fd), O_PATH | O_CLOEXEC))) ||
	    fstat(fd->fd, &entry->attr) < 0)
		error = errno;
	fs_lock();

	struct kept_inode *before = inode_find(call->inode, name);
	if (before)
		inode_remove_name(before);
	if (!error && !(error = names_enter(call, name, path, entry)))
		add_file(inode_of(entry->ino), file, fd, true);
	source_fd_drop(&path);
	source_fd_drop(&fd);
	fs_unlock();
	return error;
}

static void on_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
		      struct fuse_file_info *info)
{
	struct fs_call call = { .req = req, .inode = inode_of(parent) };
	struct fuse_entry_param entry = { .ino = 0 };
	struct kept_file *file = new_file(req, info);

	while (call_next(&call))
		call.error = file ? try_create(&call, name, mode, file, &entry) : ENOMEM;
	if (call.error) {
		free(file);
		fuse_reply_err(req, call.error);
	} else if (fuse_reply_create(req, &entry, info) == -ENOENT) {
		fs_lock();
		inode_forget(inode_of(entry.ino), 1);
		fs_unlock();
		release(file);
	}
}

/* The kernel answers a flush or an fsync itself for a daemon that has none, even a dead one. */
static int confirm(const struct fs_call *call, long result)
{
	return errno_of(result) ?: source_has_ended(call->connection) ? ENOTCONN : 0;
}

static int try_flush(struct fs_call *call)
{
	int fd, error = call_file(call, call->file, &fd);

	if (error)
		return error;
	fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return fd < 0 ? errno : confirm(call, close(fd));
}

/* A file that has not been written has nothing to lose, and is closed even during a pause. */
static void on_flush(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct kept_file *file = file_of(info);
	struct fs_call call = { .req = req, .file = file, .uninterruptible = true };

	fs_lock();

	bool needed = file->inode->failed || (file->inode->written && is_writer(file));
	fs_unlock();
	while (needed && call_next(&call))
		call.error = try_flush(&call);
	locks_release_owner(inode_of(id), info->lock_owner);
	fs_lock();
	file->closing = true;
	fs_unlock();
	fuse_reply_err(req, call.error);
}

static void on_release(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	(void)id;
	struct kept_file *file = file_of(info);

	thread_act_as(file->uid, file->gid);
	release(file);
	fuse_reply_err(req, 0);
}

/* Never repeated: the next daemon would answer for changes that it has not seen. */
static void on_fsync(fuse_req_t req, fuse_ino_t id, int only_data, struct fuse_file_info *info)
{
	(void)id;
	struct fs_call call = { .req = req, .file = file_of(info) };
	int fd = -1;

	while (call_next(&call))
		if (!(call.error = call_file(&call, call.file, &fd))) {
			call.changing = true;
			call.error = confirm(&call, only_data ? fdatasync(fd) : fsync(fd));
		}
	fuse_reply_err(req, call.error);
}

void files_add_operations(struct fuse_lowlevel_ops *operations)
{
	operations->open = on_open;
	operations->create = on_create;
	operations->flush = on_flush;
	operations->release = on_release;
	operations->fsync = on_fsync;
}
