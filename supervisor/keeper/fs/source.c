#include "supervisor/keeper/fs/source.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "nsutil/clock.h"
#include "nsutil/fd.h"
#include "nsutil/mount/fuse.h"
#include "supervisor/keeper/fs/threads.h"

struct kept_fs fs = { .serial = 1 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static __thread struct source_fd *unused;

void fs_lock(void)
{
	pthread_mutex_lock(&lock);
}

void fs_unlock(void)
{
	pthread_mutex_unlock(&lock);
	for (struct source_fd *fd; (fd = unused); free(fd)) {
		unused = fd->next_unused;
		fd_close(&fd->fd);
	}
}

void fs_wait(int64_t until_ms)
{
	struct timespec until = { until_ms / 1000, until_ms % 1000 * 1000000 };

	pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &until);
}

void fs_wake(void)
{
	pthread_cond_broadcast(&changed);
}

void fs_tell_news(void)
{
	fs.serial++;
	threads_wake_main();
}

struct source_fd *source_fd_new(int fd)
{
	struct source_fd *shared = fd < 0 ? NULL : malloc(sizeof *shared);

	if (shared)
		*shared = (struct source_fd){ .fd = fd, .refs = 1 };
	else
		fd_close(&fd);
	return shared;
}

struct source_fd *source_fd_ref(struct source_fd *fd)
{
	fd->refs++;
	return fd;
}

void source_fd_drop(struct source_fd **fd)
{
	if (*fd && --(*fd)->refs == 0) {
		(*fd)->next_unused = unused;
		unused = *fd;
	}
	*fd = NULL;
}

const char *fd_name(char name[FD_NAME_SIZE], int fd)
{
	snprintf(name, FD_NAME_SIZE, "%d", fd);
	return name;
}

/* No errno tells, since a live daemon may answer ENOTCONN too. */
bool source_has_ended(const struct source_fd *connection)
{
	char name[FD_NAME_SIZE];
	AUTO_FD int fd = open(fd_name(name, connection->fd), O_RDONLY | O_CLOEXEC);

	return fuse_connection_read(fd) == FUSE_CONNECTION_ENDED;
}

void source_detach(void)
{
	if (!fs.root)
		return;
	source_fd_drop(&fs.root);
	source_fd_drop(&fs.connection);
	fs.deaths++;
	fs.pause_end_ms = clock_now_ms() + fs.timeout_ms;
	inodes_detach();
	fs_tell_news();
	fs_wake();
}

void source_check(void)
{
	if (fs.root && source_has_ended(fs.connection))
		source_detach();
}

int source_attach(int root, int connection, dev_t device)
{
	struct source_fd *new_root = source_fd_new(root),
			 *new_connection = source_fd_new(connection);
	int error = new_root && new_connection ? 0 : ENOMEM;

	fs_lock();
	source_check();
	if (fs.root && fs.device != device)
		error = EBUSY;
	if (!error && !fs.root) {
		fs.root = source_fd_ref(new_root);
		fs.connection = source_fd_ref(new_connection);
		fs.device = device;
		fs_tell_news();
		fs_wake();
	}
	source_fd_drop(&new_root);
	source_fd_drop(&new_connection);
	fs_unlock();
	return error;
}
