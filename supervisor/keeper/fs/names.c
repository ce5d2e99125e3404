/* Requests that find, make, move and remove names. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "supervisor/keeper/fs/operations.h"

int names_enter(struct fs_call *call, const char *name, struct source_fd *path,
		struct fuse_entry_param *entry)
{
	struct kept_inode *inode = inode_find(call->inode, name);

	if (!call_is_current(call))
		return ENOTCONN;
	if (inode && inode_bind(inode, path, &entry->attr))
		inode->holds++;
	else if ((inode = inode_new(call->inode, name, &entry->attr)))
		inode_bind(inode, path, &entry->attr);
	else
		return ENOMEM;
	inode->lookups++;
	inode_note(inode, &entry->attr);
	entry->ino = inode_id(inode);
	entry->entry_timeout = fs.cache_seconds;
	entry->attr_timeout = attributes_timeout(&entry->attr);
	inode_unhold(inode);
	return 0;
}

/* Takes an inode's name away, after the source has been seen not to have it. */
static void note_absence(struct kept_inode *inode)
{
	if (inode->source != fs.deaths && !LIST_EMPTY(&inode->files))
		inode_fail(inode);
	else
		inode_remove_name(inode);
}

static int try_lookup(struct fs_call *call, const char *name, struct fuse_entry_param *entry)
{
	int dir, error = call_path(call, call->inode, &dir);

	if (error)
		return error;
	/* The kernel checks a cached name with no lock on its directory, so it may be moving. */
	for (bool moved = true; moved;) {
		fs_lock();

		struct kept_inode *known = inode_find(call->inode, name);
		if (known)
			known->holds++;
		fs_unlock();

		struct source_fd *path =
			source_fd_new(openat(dir, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
		error = path ? errno_of(fstat(path->fd, &entry->attr)) : errno;

		fs_lock();
		moved = inode_find(call->inode, name) != known;
		if (!moved && !error)
			error = names_enter(call, name, path, entry);
		else if (!moved && known && error == ENOENT && call_is_current(call))
			note_absence(known);
		if (!moved && !error)
			call_resume_files(call, inode_of(entry->ino));
		source_fd_drop(&path);
		inode_unhold(known);
		fs_unlock();
	}
	return error;
}

static void on_forget(fuse_req_t req, fuse_ino_t id, uint64_t lookups)
{
	fs_lock();
	inode_forget(inode_of(id), lookups);
	fs_unlock();
	fuse_reply_none(req);
}

static void reply_with_entry(struct fs_call *call, const char *name)
{
	struct fuse_entry_param entry = { .ino = 0 };

	while (call_next(call))
		call->error = try_lookup(call, name, &entry);
	if (call->error) {
		fuse_reply_err(call->req, call->error);
	} else if (fuse_reply_entry(call->req, &entry) == -ENOENT) {
		fs_lock();
		inode_forget(inode_of(entry.ino), 1);
		fs_unlock();
	}
}

static void on_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	reply_with_entry(&(struct fs_call){ .req = req, .inode = inode_of(parent) }, name);
}

/* A directory, a symbolic link, a hard link, or else a node. */
struct new_name {
	const char *name;
	mode_t mode;
	dev_t device;
	const char *link_text;
	struct kept_inode *original;
};

static int try_make(struct fs_call *call, const struct new_name *new)
{
	char name[FD_NAME_SIZE];
	int dir, original = -1;
	int error = call_path(call, call->inode, &dir);

	if (error || (new->original && (error = call_path(call, new->original, &original))))
		return error;
	call->changing = true;
	if (new->original)
		return errno_of(linkat(AT_FDCWD, fd_name(name, original), dir, new->name,
				       AT_SYMLINK_FOLLOW));
	if (new->link_text)
		return errno_of(symlinkat(new->link_text, dir, new->name));
	umask(fuse_req_ctx(call->req)->umask);
	return errno_of(S_ISDIR(new->mode) ? mkdirat(dir, new->name, new->mode)
					   : mknodat(dir, new->name, new->mode, new->device));
}

static void make(fuse_req_t req, fuse_ino_t parent, const struct new_name *new)
{
	struct fs_call call = { .req = req, .inode = inode_of(parent) };

	while (call_next(&call))
		call.error = try_make(&call, new);
	if (call.error) {
		fuse_reply_err(req, call.error);
		return;
	}
	if (new->original) {
		fs_lock();
		new->original->linked = true;
		fs_unlock();
		attributes_expire(new->original);
	}
	call = (struct fs_call){ .req = req, .inode = call.inode, .uninterruptible = true };
	reply_with_entry(&call, new->name);
}

static void on_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
	make(req, parent, &(struct new_name){ .name = name, .mode = mode, .device = device });
}

static void on_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
	make(req, parent, &(struct new_name){ .name = name, .mode = mode | S_IFDIR });
}

static void on_symlink(fuse_req_t req, const char *text, fuse_ino_t parent, const char *name)
{
	make(req, parent, &(struct new_name){ .name = name, .link_text = text });
}

static void on_link(fuse_req_t req, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
	make(req, parent, &(struct new_name){ .name = name, .original = inode_of(id) });
}

/* Before a name is moved or removed, its inode gets all that it could no longer get by that name.
 * *inode is NULL if the name has none. */
static int hold_name(struct fs_call *call, struct kept_inode *parent, const char *name, bool goes,
		     struct kept_inode **inode)
{
	int fd, error = 0;

	fs_lock();
	*inode = inode_find(parent, name);
	if (*inode)
		call_hold_inode(call, *inode);
	/* A daemon hides a file that is still open, in place of removing it. */
	if (*inode && goes)
		files_await_releases(*inode);
	fs_unlock();
	if (*inode)
		error = call_path(call, *inode, &fd);
	if (*inode && goes && !error) {
		fs_lock();
		error = call_resume_files(call, *inode);
		fs_unlock();
	}
	return error;
}

/* After a change to its name that may or may not have been made, another file may be found there.
 */
static void fail_if_uncertain(struct fs_call *call, struct kept_inode *inode, int error)
{
	if (inode && !S_ISDIR(inode->mode) &&
	    (error == ECONNABORTED || (error && source_has_ended(call->connection))))
		inode_fail(inode);
}

static int try_remove(struct fs_call *call, const char *name, int flags)
{
	struct kept_inode *inode;
	int dir, error = call_path(call, call->inode, &dir);

	if (error || (error = hold_name(call, call->inode, name, true, &inode)))
		return error;
	call->changing = true;
	error = errno_of(unlinkat(dir, name, flags));
	fs_lock();
	if (inode && !error)
		inode_remove_name(inode);
	fs_unlock();
	return error;
}

static void remove_name(fuse_req_t req, fuse_ino_t parent, const char *name, int flags)
{
	struct fs_call call = { .req = req, .inode = inode_of(parent) };

	while (call_next(&call))
		call.error = try_remove(&call, name, flags);
	fuse_reply_err(req, call.error);
}

static void on_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	remove_name(req, parent, name, 0);
}

static void on_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	remove_name(req, parent, name, AT_REMOVEDIR);
}

static int try_rename(struct fs_call *call, const char *name, struct kept_inode *new_parent,
		      const char *new_name, unsigned flags)
{
	bool exchange = flags & RENAME_EXCHANGE;
	struct kept_inode *moved, *replaced;
	int from, to, error;

	if ((error = call_path(call, call->inode, &from)) ||
	    (error = call_path(call, new_parent, &to)) ||
	    (error = hold_name(call, call->inode, name, false, &moved)) ||
	    (error = hold_name(call, new_parent, new_name, !exchange, &replaced)))
		return error;
	call->changing = true;
	error = errno_of(renameat2(from, name, to, new_name, flags));
	fs_lock();
	fail_if_uncertain(call, replaced, error);
	fail_if_uncertain(call, exchange ? moved : NULL, error);
	if (!error && replaced)
		inode_remove_name(replaced);
	if (!error && moved)
		inode_set_name(moved, new_parent, new_name);
	if (!error && replaced && exchange)
		inode_set_name(replaced, call->inode, name);
	fs_unlock();
	return error;
}

static void on_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
		      const char *new_name, unsigned flags)
{
	struct fs_call call = { .req = req, .inode = inode_of(parent) };

	while (call_next(&call))
		call.error = try_rename(&call, name, inode_of(new_parent), new_name, flags);
	fuse_reply_err(req, call.error);
}

void names_add_operations(struct fuse_lowlevel_ops *operations)
{
	operations->lookup = on_lookup;
	operations->forget = on_forget;
	operations->mknod = on_mknod;
	operations->mkdir = on_mkdir;
	operations->symlink = on_symlink;
	operations->link = on_link;
	operations->unlink = on_unlink;
	operations->rmdir = on_rmdir;
	operations->rename = on_rename;
}
