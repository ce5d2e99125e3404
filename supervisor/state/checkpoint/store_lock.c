#include "supervisor/state/checkpoint/store_lock.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "supervisor/state/checkpoint/store.h"

#define LOCK_NAME "lock"
#define LOCK_OPEN_FLAGS (O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY)

/* A POSIX record lock is the one kind that a forked worker, which may hang for ever, does not
 * share. Its price: a process drops it by closing any descriptor of the file. So the locks of this
 * process are listed, and their files are never opened again. */
static LIST_HEAD(, store_lock) taken = LIST_HEAD_INITIALIZER(taken);

static bool held_by_this_process(int dir_fd)
{
	struct store_lock *lock;
	struct stat status;

	if (fstatat(dir_fd, LOCK_NAME, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return false;
	LIST_FOREACH(lock, &taken, link)
		if (lock->holder == getpid() && lock->device == status.st_dev &&
		    lock->inode == status.st_ino)
			return true;
	return false;
}

/* Opens the directory, durably creating what is missing of it. Returns -1 with errno set. */
static int open_or_create(const char *state_dir)
{
	const int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
	AUTO_FD int fd = open(state_dir, flags);

	if (fd >= 0 || errno != ENOENT)
		return fd_take(&fd);

	AUTO_FREE char *path = strdup(state_dir);
	char *rest = NULL;
	if (!path)
		return -1;
	fd = open(*path == '/' ? "/" : ".", O_PATH | O_CLOEXEC);
	for (char *name = strtok_r(path, "/", &rest), *next; name && fd >= 0; name = next) {
		AUTO_FD int parent = fd_take(&fd);

		next = strtok_r(NULL, "/", &rest);
		if (mkdirat(parent, name, next ? 0755 : 0700) == 0) {
			AUTO_FD int readable = openat(parent, ".", flags);
			if (readable >= 0 && fsync(readable) < 0)
				return -1;
		} else if (errno != EEXIST) {
			return -1;
		}
		fd = openat(parent, name, next ? O_PATH | O_CLOEXEC : flags);
	}
	return fd_take(&fd);
}

static int refuse_second_holder(int fd, const char *state_dir, struct err *e)
{
	struct flock holder = { .l_type = F_WRLCK };
	char note[128] = "";

	/* The kernel gives no pid for a holder in another container; its own note must do. */
	if (fd < 0)
		snprintf(note, sizeof note, "this process");
	else if (fcntl(fd, F_GETLK, &holder) == 0 && holder.l_pid > 0)
		snprintf(note, sizeof note, "pid %d", holder.l_pid);
	else if (pread(fd, note, sizeof note - 1, 0) <= 0)
		snprintf(note, sizeof note, "pid unknown");
	return err_set(e, ERR_CONFLICT, 0,
		       "the state directory '%s' is in use by another nssup (%.*s); stop that one, "
		       "or give each driver its own --state-dir",
		       state_dir, (int)strcspn(note, "\n"), note);
}

/* The lock holds without the note, so a full disk is no error. */
void store_lock_leave_note(const struct store_lock *lock)
{
	char host[HOST_NAME_MAX + 1] = "", note[128];

	gethostname(host, sizeof host - 1);

	int length = snprintf(note, sizeof note, "pid %d on host %s\n", lock->holder, host);
	if (ftruncate(lock->fd, 0) == 0)
		fd_write_all(lock->fd, note, length);
}

/* On a frozen filesystem O_CREAT waits even if the file exists, and O_RDWR does unless the name has
 * just been looked up. */
static int open_lock(int dir_fd)
{
	struct stat status;
	bool exists = fstatat(dir_fd, LOCK_NAME, &status, AT_SYMLINK_NOFOLLOW) == 0;
	int fd = openat(dir_fd, LOCK_NAME, O_RDWR | (exists ? 0 : O_CREAT) | LOCK_OPEN_FLAGS, 0600);

	if (fd < 0 && errno == EROFS && exists)
		return openat(dir_fd, LOCK_NAME, O_RDONLY | LOCK_OPEN_FLAGS);
	return fd;
}

/* A read-only file takes only a shared lock. That excludes others just as well, provided that each
 * looks for others after it has taken its own. Returns -1 with errno set. */
static int lock_alone(int fd)
{
	bool writable = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR;
	struct flock whole = { .l_type = writable ? F_WRLCK : F_RDLCK };
	struct flock other = { .l_type = F_WRLCK };

	if (fcntl(fd, F_SETLK, &whole) < 0 || fcntl(fd, F_GETLK, &other) < 0)
		return -1;
	errno = EAGAIN;
	return other.l_type == F_UNLCK ? 0 : -1;
}

int store_lock_take(struct store_lock *lock, const char *state_dir, struct err *e)
{
	struct stat status;

	*lock = (struct store_lock){ .dir_fd = open_or_create(state_dir), .fd = -1 };
	if (lock->dir_fd < 0)
		return err_sys(e, "cannot create or open the state directory '%s'", state_dir);
	if (held_by_this_process(lock->dir_fd))
		return refuse_second_holder(-1, state_dir, e);
	lock->fd = open_lock(lock->dir_fd);
	if (lock->fd < 0 || fstat(lock->fd, &status) < 0)
		return err_sys(e, "cannot open '%s/" LOCK_NAME "'", state_dir);
	if (!S_ISREG(status.st_mode))
		return err_set(e, ERR_STATE, 0,
			       "'%s/" LOCK_NAME "' is not a regular file; remove it", state_dir);
	if (lock_alone(lock->fd) < 0) {
		if (errno == EAGAIN || errno == EACCES)
			return refuse_second_holder(lock->fd, state_dir, e);
		return err_sys(e, "cannot lock '%s/" LOCK_NAME "'", state_dir);
	}
	lock->holder = getpid();
	lock->device = status.st_dev;
	lock->inode = status.st_ino;
	LIST_INSERT_HEAD(&taken, lock, link);
	return 0;
}

void store_lock_release(struct store_lock *lock)
{
	if (lock->holder)
		LIST_REMOVE(lock, link);
	fd_close(&lock->fd);
	fd_close(&lock->dir_fd);
}

int store_is_locked(const char *state_dir, struct err *e)
{
	AUTO_FD int dir_fd = open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct flock holder = { .l_type = F_WRLCK };

	if (dir_fd >= 0 && held_by_this_process(dir_fd))
		return 1;

	AUTO_FD int fd = dir_fd < 0 ? -1 : openat(dir_fd, LOCK_NAME, O_RDONLY | LOCK_OPEN_FLAGS);
	if (fd < 0 && errno == ENOENT)
		return 0;
	if (fd < 0 || fcntl(fd, F_GETLK, &holder) < 0)
		return err_sys(e, "cannot examine '%s/" LOCK_NAME "'", state_dir);
	return holder.l_type != F_UNLCK;
}
