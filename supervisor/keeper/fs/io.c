/* Requests that read and write an open file. */
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "nsutil/clock.h"
#include "supervisor/keeper/fs/operations.h"
#include "supervisor/keeper/fs/threads.h"

enum {
	READ_WAIT_MS = 20,
	READ_AHEAD_MIN = 32 << 10
};

/* The kernel takes a short answer for the end of the file, and shows zeros after it. But the source
 * also reads short when its daemon dies halfway. */
static int try_read(struct fs_call *call, char *data, size_t size, off_t offset, size_t *done)
{
	int fd, error = data && size <= TRANSFER_MAX ? call_file(call, call->file, &fd) : ENOMEM;

	for (*done = 0; !error && *done < size;) {
		ssize_t part = pread(fd, data + *done, size - *done, offset + (off_t)*done);

		if (part <= 0)
			return errno_of(part);
		*done += part;
	}
	return error;
}

/* The kernel reads ahead with several requests at once, and their threads overtake each other. A
 * daemon that streams would then start its download anew. */
static void await_earlier_reads(struct kept_file *file, off_t offset, off_t size)
{
	int64_t end = clock_now_ms() + READ_WAIT_MS;

	fs_lock();
	file->skips = file->skips && offset != file->read_end;
	while (size >= READ_AHEAD_MIN && !file->skips && offset > file->read_end &&
	       offset - file->read_end <= 2 * size) {
		fs_wait(end);
		file->skips = clock_now_ms() >= end;
	}
	fs_unlock();
}

static void on_read(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
		    struct fuse_file_info *info)
{
	(void)id;
	struct fs_call call = { .req = req, .file = file_of(info) };
	char *data = thread_buffer();
	size_t done = 0;

	await_earlier_reads(call.file, offset, (off_t)size);
	while (call_next(&call))
		call.error = try_read(&call, data, size, offset, &done);
	fs_lock();
	call.file->read_end = offset + (off_t)done;
	fs_wake();
	fs_unlock();
	if (call.error)
		fuse_reply_err(req, call.error);
	else
		fuse_reply_buf(req, data, done);
}

/* The kernel's offset is the size that it has cached for one name, so the source picks the place.
 * It too may have a size for each name, and no lock across them. */
static ssize_t append(const struct kept_inode *inode, int fd, const char *data, size_t size)
{
	static pthread_mutex_t links_lock = PTHREAD_MUTEX_INITIALIZER;
	struct iovec part = { .iov_base = (char *)data, .iov_len = size };
	struct statx status;

	fs_lock();

	bool linked = inode->linked;
	fs_unlock();
	if (!linked)
		return pwritev2(fd, &part, 1, 0, RWF_APPEND);
	pthread_mutex_lock(&links_lock);

	ssize_t done = statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &status)
			       ?: pwritev2(fd, &part, 1, 0, RWF_APPEND);
	pthread_mutex_unlock(&links_lock);
	return done;
}

/* The kernel takes a mapping's pages for written unless it gets an error, whatever the count. */
static int try_write(struct fs_call *call, const char *data, size_t size, off_t offset,
		     const struct fuse_file_info *info, size_t *done)
{
	bool all_or_error = info->writepage, appends = (info->flags & O_APPEND) && !info->writepage;
	int fd, error = call_file(call, call->file, &fd) ?: call_begin_write(call);

	for (*done = 0; !error && *done < size;) {
		ssize_t part =
			appends ? append(call->inode, fd, data + *done, size - *done)
				: pwrite(fd, data + *done, size - *done, offset + (off_t)*done);

		if (part > 0)
			*done += part;
		else if (*done > 0 && !all_or_error && errno != ENOTCONN && errno != ECONNABORTED)
			break;
		else
			error = errno_of(part) ?: EIO;
	}
	return error;
}

static void on_write(fuse_req_t req, fuse_ino_t id, const char *data, size_t size, off_t offset,
		     struct fuse_file_info *info)
{
	(void)id;
	struct fs_call call = { .req = req, .file = file_of(info) };
	size_t done = 0;

	while (call_next(&call))
		call.error = try_write(&call, data, size, offset, info, &done);
	/* The pause has run out, and the kernel does not send a mapping's pages twice. */
	if (call.error && info->writepage) {
		fs_lock();
		if (!fs.root)
			inode_fail(call.inode);
		fs_unlock();
	}
	if (call.error)
		fuse_reply_err(req, call.error);
	else
		fuse_reply_write(req, done);
}

static void on_fallocate(fuse_req_t req, fuse_ino_t id, int mode, off_t offset, off_t length,
			 struct fuse_file_info *info)
{
	(void)id;
	struct fs_call call = { .req = req, .file = file_of(info) };
	int fd = -1;

	while (call_next(&call))
		if (!(call.error = call_file(&call, call.file, &fd) ?: call_begin_write(&call)))
			call.error = errno_of(fallocate(fd, mode, offset, length));
	fuse_reply_err(req, call.error);
}

static void on_lseek(fuse_req_t req, fuse_ino_t id, off_t offset, int whence,
		     struct fuse_file_info *info)
{
	(void)id;
	struct fs_call call = { .req = req, .file = file_of(info) };
	off_t found = 0;
	int fd = -1;

	while (call_next(&call))
		call.error = call_file(&call, call.file, &fd)
				     ?: errno_of(found = lseek(fd, offset, whence));
	if (call.error)
		fuse_reply_err(req, call.error);
	else
		fuse_reply_lseek(req, found);
}

void io_add_operations(struct fuse_lowlevel_ops *operations)
{
	operations->read = on_read;
	operations->write = on_write;
	operations->fallocate = on_fallocate;
	operations->lseek = on_lseek;
}
