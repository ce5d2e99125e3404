/* Directory streams. A daemon's offsets mean nothing to the next one, and have crashed some, so a
 * stream is served from a listing that was read whole. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "supervisor/keeper/fs/operations.h"
#include "supervisor/keeper/fs/threads.h"

enum {
	READ_SIZE = 64 << 10,
	/* A daemon may list for ever. This is some twenty million names. */
	LISTING_MAX = 1 << 30
};

/* The kernel sends one stream one request at a time. An offset is a position in `entries`. */
struct kept_directory {
	int fd; /* of the open, until the first listing; it may be an earlier daemon's */
	uint64_t source;
	char *entries; /* as getdents64() gives them */
	size_t size, capacity;
	bool listed;
	size_t next; /* an offset that is known to begin an entry */
};

static struct kept_directory *directory_of(const struct fuse_file_info *info)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	return (struct kept_directory *)(uintptr_t)info->fh;
}

static int open_directory(struct fs_call *call, int *fd)
{
	char name[FD_NAME_SIZE];
	int path, error = call_path(call, call->inode, &path);

	if (error)
		return error;
	*fd = open(fd_name(name, path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return errno_of(*fd);
}

static void directory_free(struct kept_directory *directory)
{
	fd_close(&directory->fd);
	free(directory->entries);
	free(directory);
}

static void on_opendir(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct fs_call call = { .req = req, .inode = inode_of(id) };
	struct kept_directory *directory = malloc(sizeof *directory);

	if (!directory) {
		fuse_reply_err(req, ENOMEM);
		return;
	}
	*directory = (struct kept_directory){ .fd = -1 };
	while (call_next(&call))
		call.error = open_directory(&call, &directory->fd);
	directory->source = call.source;
	info->fh = (uintptr_t)directory;
	if (call.error)
		fuse_reply_err(req, call.error);
	if (call.error || fuse_reply_open(req, info) == -ENOENT)
		directory_free(directory);
}

static int append_entries(struct kept_directory *directory, const void *entries, size_t size)
{
	if (directory->size + size > LISTING_MAX)
		return EOVERFLOW;
	if (directory->size + size > directory->capacity) {
		size_t capacity = MAX(directory->size + size, directory->capacity * 2);
		char *larger = realloc(directory->entries, capacity);

		if (!larger)
			return ENOMEM;
		directory->entries = larger;
		directory->capacity = capacity;
	}
	memcpy(directory->entries + directory->size, entries, size);
	directory->size += size;
	return 0;
}

static int try_list(struct fs_call *call, struct kept_directory *directory, void *buffer)
{
	AUTO_FD int fd = fd_take(&directory->fd);
	int error = 0;

	if (directory->source != call->source)
		fd_close(&fd);
	if (fd < 0)
		error = open_directory(call, &fd);
	directory->size = directory->next = 0;
	for (ssize_t size; !error && (size = getdents64(fd, buffer, READ_SIZE)) != 0;)
		error = errno_of(size) ?: append_entries(directory, buffer, size);
	directory->listed = !error;
	return error;
}

static const struct dirent64 *entry_at(const struct kept_directory *directory, size_t offset)
{
	return (const struct dirent64 *)(directory->entries + offset);
}

/* lseek() takes any offset. */
static size_t first_entry_from(const struct kept_directory *directory, size_t offset)
{
	size_t at = directory->next <= offset ? directory->next : 0;

	while (at < offset && at < directory->size)
		at += entry_at(directory, at)->d_reclen;
	return at;
}

static size_t fill_reply(fuse_req_t req, struct kept_inode *parent,
			 struct kept_directory *directory, size_t offset, char *reply, size_t room)
{
	size_t used = 0;

	directory->next = first_entry_from(directory, offset);
	fs_lock();
	for (size_t at = directory->next; at < directory->size;) {
		const struct dirent64 *entry = entry_at(directory, at);
		const struct kept_inode *known = inode_find(parent, entry->d_name);
		struct stat status = { .st_ino = known ? known->number : entry->d_ino,
				       .st_mode = DTTOIF(entry->d_type) };

		at += entry->d_reclen;

		size_t size = fuse_add_direntry(req, reply + used, room - used, entry->d_name,
						&status, (off_t)at);
		if (size > room - used)
			break;
		used += size;
	}
	fs_unlock();
	return used;
}

static void on_readdir(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
		       struct fuse_file_info *info)
{
	struct fs_call call = { .req = req, .inode = inode_of(id) };
	struct kept_directory *directory = directory_of(info);
	char *buffer = thread_buffer();

	if (!buffer)
		call.error = ENOMEM;
	else if (offset == 0 || !directory->listed)
		while (call_next(&call))
			call.error = try_list(&call, directory, buffer);
	if (call.error)
		fuse_reply_err(req, call.error);
	else
		fuse_reply_buf(req, buffer,
			       fill_reply(req, call.inode, directory, offset, buffer,
					  MIN(size, TRANSFER_MAX)));
}

static void on_releasedir(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	(void)id;
	directory_free(directory_of(info));
	fuse_reply_err(req, 0);
}

static int try_sync(struct fs_call *call, bool only_data)
{
	AUTO_FD int fd = -1;
	int error = open_directory(call, &fd);

	if (error)
		return error;
	call->changing = true;
	return errno_of(only_data ? fdatasync(fd) : fsync(fd));
}

static void on_fsyncdir(fuse_req_t req, fuse_ino_t id, int only_data, struct fuse_file_info *info)
{
	(void)info;
	struct fs_call call = { .req = req, .inode = inode_of(id) };

	while (call_next(&call))
		call.error = try_sync(&call, only_data);
	fuse_reply_err(req, call.error);
}

void directories_add_operations(struct fuse_lowlevel_ops *operations)
{
	operations->opendir = on_opendir;
	operations->readdir = on_readdir;
	operations->releasedir = on_releasedir;
	operations->fsyncdir = on_fsyncdir;
}
