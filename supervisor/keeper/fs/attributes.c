/* Requests about an inode's attributes, extended ones too, and about the filesystem's. */
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "nsutil/mount/probe.h"
#include "supervisor/keeper/fs/acl.h"
#include "supervisor/keeper/fs/operations.h"
#include "supervisor/keeper/fs/threads.h"

/* A plugin may stat its target while it holds the lock that the heal needs, and so would make the
 * pause endless. In a long one, the root therefore gets its last answers. Under fs_lock(). */
static struct {
	bool has_status, has_usage;
	struct stat status;
	struct statvfs usage;
} last_root;

/* A file with several names changes through inodes of which the kernel does not know that. */
double attributes_timeout(const struct stat *status)
{
	return status->st_nlink > 1 && !S_ISDIR(status->st_mode) ? 0 : fs.cache_seconds;
}

/* With a negative offset it leaves the pages alone, and so waits for no request. */
void attributes_expire(const struct kept_inode *inode)
{
	fuse_lowlevel_notify_inval_inode(fs.session, inode_id(inode), -1, 0);
}

static int descriptor_of(struct fs_call *call, int *fd)
{
	return call->file ? call_file(call, call->file, fd) : call_path(call, call->inode, fd);
}

static int try_getattr(struct fs_call *call, struct stat *status)
{
	int fd, error = descriptor_of(call, &fd);

	if (error || (error = errno_of(fstat(fd, status))))
		return error;
	fs_lock();
	if (call_is_current(call))
		inode_note(call->inode, status);
	else
		error = ENOTCONN;
	if (!error && inode_id(call->inode) == FUSE_ROOT_ID) {
		last_root.status = *status;
		last_root.has_status = true;
	}
	fs_unlock();
	return error;
}

static void reply_with_attributes(struct fs_call *call)
{
	struct stat status = { .st_nlink = 0 };

	while (call_next(call))
		call->error = try_getattr(call, &status);
	if (call->gave_up) {
		fs_lock();
		status = last_root.status;
		call->error = last_root.has_status ? 0 : call->error;
		fs_unlock();
	}
	if (call->error)
		fuse_reply_err(call->req, call->error);
	else
		fuse_reply_attr(call->req, &status,
				call->gave_up ? 0 : attributes_timeout(&status));
}

/* The handle of a directory is no struct kept_file. */
static struct fs_call call_for(fuse_req_t req, fuse_ino_t id, const struct fuse_file_info *info)
{
	struct fs_call call = { .req = req, .inode = inode_of(id) };

	fs_lock();
	call.file = info && S_ISREG(call.inode->mode) ? file_of(info) : NULL;
	fs_unlock();
	return call;
}

static void on_getattr(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct fs_call call = call_for(req, id, info);

	call.waits_briefly = id == FUSE_ROOT_ID;
	reply_with_attributes(&call);
}

static struct timespec time_to_set(struct timespec given, int fields, int field, int now_field)
{
	if (fields & now_field)
		return (struct timespec){ .tv_nsec = UTIME_NOW };
	return fields & field ? given : (struct timespec){ .tv_nsec = UTIME_OMIT };
}

static int try_setattr(struct fs_call *call, const struct stat *to, int fields)
{
	struct timespec times[] = {
		time_to_set(to->st_atim, fields, FUSE_SET_ATTR_ATIME, FUSE_SET_ATTR_ATIME_NOW),
		time_to_set(to->st_mtim, fields, FUSE_SET_ATTR_MTIME, FUSE_SET_ATTR_MTIME_NOW),
	};
	bool resizes = fields & FUSE_SET_ATTR_SIZE;
	char name[FD_NAME_SIZE];
	int fd, error = descriptor_of(call, &fd);

	if (error || (resizes && (error = call_begin_write(call))))
		return error;
	call->changing = true;
	fd_name(name, fd);
	/* The owner first, since a change of it clears set-ID bits. */
	if ((fields & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)) &&
	    fchownat(fd, "", fields & FUSE_SET_ATTR_UID ? to->st_uid : (uid_t)-1,
		     fields & FUSE_SET_ATTR_GID ? to->st_gid : (gid_t)-1, AT_EMPTY_PATH) < 0)
		return errno;
	if ((fields & FUSE_SET_ATTR_MODE) && chmod(name, to->st_mode & ALLPERMS) < 0)
		return errno;
	if (resizes && (call->file ? ftruncate(fd, to->st_size) : truncate(name, to->st_size)) < 0)
		return errno;
	/* A truncation has set the time already, and some daemons cannot set one. */
	if (resizes && times[1].tv_nsec == UTIME_NOW)
		times[1].tv_nsec = UTIME_OMIT;
	/* What chown(-1, -1) sends. */
	if (fields == 0)
		return errno_of(fchownat(fd, "", -1, -1, AT_EMPTY_PATH));
	return errno_of(utimensat(AT_FDCWD, name, times, 0));
}

static void on_setattr(fuse_req_t req, fuse_ino_t id, struct stat *to, int fields,
		       struct fuse_file_info *info)
{
	struct fs_call call = call_for(req, id, info);

	while (call_next(&call))
		call.error = try_setattr(&call, to, fields);
	if (call.error) {
		fuse_reply_err(req, call.error);
		return;
	}
	call = call_for(req, id, info);
	call.uninterruptible = true;
	reply_with_attributes(&call);
}

/* Only without default_permissions, where it is the daemon that decides. */
static void on_access(fuse_req_t req, fuse_ino_t id, int mask)
{
	struct fs_call call = { .req = req, .inode = inode_of(id) };
	int fd = -1;

	while (call_next(&call))
		call.error =
			call_path(&call, call.inode, &fd)
				?: errno_of(faccessat(fd, "", mask, AT_EACCESS | AT_EMPTY_PATH));
	fuse_reply_err(req, call.error);
}

static void on_readlink(fuse_req_t req, fuse_ino_t id)
{
	struct fs_call call = { .req = req, .inode = inode_of(id) };
	char text[PATH_MAX + 1] = "";
	int fd = -1;

	while (call_next(&call))
		call.error = call_path(&call, call.inode, &fd)
				     ?: errno_of(readlinkat(fd, "", text, PATH_MAX));
	if (call.error)
		fuse_reply_err(req, call.error);
	else
		fuse_reply_readlink(req, text);
}

static void on_statfs(fuse_req_t req, fuse_ino_t id)
{
	struct fs_call call = { .req = req,
				.inode = inode_of(id),
				.waits_briefly = id == FUSE_ROOT_ID };
	struct statvfs usage;
	int fd = -1;

	while (call_next(&call))
		call.error = call_path(&call, call.inode, &fd) ?: errno_of(fstatvfs(fd, &usage));
	fs_lock();
	if (call.gave_up && last_root.has_usage) {
		usage = last_root.usage;
		usage.f_namemax = PAUSED_NAME_MAX;
		call.error = 0;
	} else if (!call.error && id == FUSE_ROOT_ID) {
		last_root.usage = usage;
		last_root.has_usage = true;
	}
	fs_unlock();
	if (call.error)
		fuse_reply_err(req, call.error);
	else
		fuse_reply_statfs(req, &usage);
}

static bool is_enforced_acl(const char *key)
{
	return fs.default_permissions && key && strcmp(key, "system.posix_acl_access") == 0;
}

/* Lists the names if `key` is NULL. */
static int try_read_xattr(struct fs_call *call, const char *key, char *value, size_t size,
			  ssize_t *length)
{
	static const char acl[] = "system.posix_acl_";
	char name[FD_NAME_SIZE];
	struct stat status;
	int fd, error = value ? call_path(call, call->inode, &fd) : ENOMEM;

	if (error)
		return error;
	fd_name(name, fd);
	*length = key ? getxattr(name, key, value, size) : listxattr(name, value, size);
	error = errno_of(*length);
	/* The kernel asks in order to check a permission, and would refuse it for any other error.
	 */
	if (error == EOPNOTSUPP && fs.default_permissions && key &&
	    strncmp(key, acl, strlen(acl)) == 0)
		return ENODATA;
	if (!error && size > 0 && is_enforced_acl(key) && !(error = errno_of(fstat(fd, &status))))
		acl_limit_to_mode(value, *length, status.st_mode);
	return error;
}

static void on_getxattr(fuse_req_t req, fuse_ino_t id, const char *key, size_t size)
{
	struct fs_call call = { .req = req, .inode = inode_of(id) };
	char *value = thread_buffer();
	ssize_t length = 0;

	/* Without CAP_SYS_ADMIN the answer would be that there is none. nssup's probe relies on
	 * this being refused even during a pause. */
	if (key && strncmp(key, "trusted.", strlen("trusted.")) == 0) {
		fuse_reply_err(req, EOPNOTSUPP);
		return;
	}
	while (call_next(&call))
		call.error = try_read_xattr(&call, key, value, MIN(size, TRANSFER_MAX), &length);
	/* The kernel asks this before each write, and the write itself is to give the error. */
	if (call.error == ESTALE && key && strcmp(key, "security.capability") == 0)
		call.error = ENODATA;
	if (call.error)
		fuse_reply_err(req, call.error);
	else if (size == 0)
		fuse_reply_xattr(req, length);
	else
		fuse_reply_buf(req, value, length);
}

static void on_listxattr(fuse_req_t req, fuse_ino_t id, size_t size)
{
	on_getxattr(req, id, NULL, size);
}

/* Programs edit an ACL by reading it and writing it back. If it is shown with fewer rights than it
 * has, that would take them away for good. */
static int check_acl_is_shown_whole(int fd, const char *key)
{
	char name[FD_NAME_SIZE], *acl = malloc(XATTR_SIZE_MAX);
	struct stat status;

	if (!acl)
		return ENOMEM;

	ssize_t length = getxattr(fd_name(name, fd), key, acl, XATTR_SIZE_MAX);
	int error = errno_of(length) ?: errno_of(fstat(fd, &status));
	if (!error && acl_limit_to_mode(acl, length, status.st_mode))
		error = EOPNOTSUPP;
	free(acl);
	return error == ENODATA ? 0 : error;
}

/* Removes it if `value` is NULL. */
static int try_write_xattr(struct fs_call *call, const char *key, const char *value, size_t size,
			   int flags)
{
	char name[FD_NAME_SIZE];
	int fd, error = call_path(call, call->inode, &fd);

	if (!error && is_enforced_acl(key) && acl_is_extended(size))
		error = check_acl_is_shown_whole(fd, key);
	if (error)
		return error;
	call->changing = true;
	fd_name(name, fd);
	return errno_of(value ? setxattr(name, key, value, size, flags) : removexattr(name, key));
}

static void on_setxattr(fuse_req_t req, fuse_ino_t id, const char *key, const char *value,
			size_t size, int flags)
{
	struct fs_call call = { .req = req, .inode = inode_of(id) };

	while (call_next(&call))
		call.error = try_write_xattr(&call, key, value, size, flags);
	fuse_reply_err(req, call.error);
}

static void on_removexattr(fuse_req_t req, fuse_ino_t id, const char *key)
{
	on_setxattr(req, id, key, NULL, 0, 0);
}

void attributes_add_operations(struct fuse_lowlevel_ops *operations)
{
	operations->getattr = on_getattr;
	operations->setattr = on_setattr;
	operations->access = on_access;
	operations->readlink = on_readlink;
	operations->statfs = on_statfs;
	operations->getxattr = on_getxattr;
	operations->listxattr = on_listxattr;
	operations->setxattr = on_setxattr;
	operations->removexattr = on_removexattr;
}
