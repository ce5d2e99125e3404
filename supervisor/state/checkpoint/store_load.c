#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "supervisor/state/checkpoint/store_format.h"
#include "supervisor/state/checkpoint/store_private.h"

enum {
	MAX_FILE_SIZE = 1 << 30
};

/* Returns the descriptor, or -1: with e->sys ENOENT if there is no checkpoint. */
static int open_checkpoint(int dir_fd, int flags, struct err *e)
{
	AUTO_FD int fd =
		openat(dir_fd, STORE_NAME, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
	struct stat status;

	if (fd < 0 && errno == ELOOP)
		return err_set(e, ERR_STATE, 0,
			       "it is a symbolic link, which is never followed; put the file "
			       "itself there");
	if (fd < 0 || fstat(fd, &status) < 0)
		return err_sys(e, "cannot open it");
	if (!S_ISREG(status.st_mode))
		return err_set(e, ERR_STATE, 0, "it is not a regular file; move it away");
	if (status.st_size > MAX_FILE_SIZE)
		return err_set(e, ERR_STATE, 0, "it is larger than the limit of 1 GiB");
	return fd_take(&fd);
}

/* Leaves file->fd at -1 if there is no checkpoint. */
static int read_records(int dir_fd, struct store_file *file, store_record_fn *take, void *owner,
			struct store_report *report, struct err *e)
{
	size_t size;

	file->fd = open_checkpoint(dir_fd, O_RDONLY, e);
	if (file->fd < 0)
		return e->sys == ENOENT ? 0 : -1;
	report->found = true;

	AUTO_FREE char *data = fd_read_all(file->fd, MAX_FILE_SIZE, &size, e);
	if (!data)
		return -1;
	file->end = size;
	return store_format_scan((unsigned char *)data, size, take, owner, report, e);
}

static int cannot_load(const char *state_dir, struct err *e)
{
	return err_wrap(e, "cannot load '%s/" STORE_NAME "'", state_dir);
}

int store_read(const char *state_dir, store_record_fn *take, void *owner,
	       struct store_report *report, struct err *e)
{
	AUTO_FD int dir_fd = open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct store_file file = { .fd = -1 };

	*report = (struct store_report){ 0 };
	if (dir_fd < 0 && errno == ENOENT)
		return 0;
	if (dir_fd < 0)
		return err_sys(e, "cannot open the state directory '%s'", state_dir);

	int result = read_records(dir_fd, &file, take, owner, report, e);
	fd_close(&file.fd);
	return result < 0 ? cannot_load(state_dir, e) : 0;
}

static bool names_file(int dir_fd, const char *name, int fd)
{
	struct stat named, opened;

	return fstatat(dir_fd, name, &named, AT_SYMLINK_NOFOLLOW) == 0 && fstat(fd, &opened) == 0 &&
	       named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

/* The first that is free, or that an interrupted start has given to this very file. */
static void choose_kept_name(struct store *store)
{
	int dir_fd = store->lock.dir_fd;
	unsigned number = 0;

	do
		snprintf(store->found.kept_as, sizeof store->found.kept_as,
			 STORE_NAME ".damaged.%u", ++number);
	while (faccessat(dir_fd, store->found.kept_as, F_OK, AT_SYMLINK_NOFOLLOW) == 0 &&
	       !names_file(dir_fd, store->found.kept_as, store->file.fd));
}

int store_load(struct store *store, store_record_fn *take, void *owner, struct store_report *report,
	       struct err *e)
{
	if (read_records(store->lock.dir_fd, &store->file, take, owner, &store->found, e) < 0)
		return cannot_load(store->dir, e);
	if (store->found.damaged)
		choose_kept_name(store);
	store->unsound = !store->found.found || store->found.damaged;
	/* The last writer may have died before either sync; and how much is live is not known. */
	store->data_unsynced = store->name_unsynced = true;
	store->compact_at = STORE_SLACK;
	*report = store->found;
	return 0;
}

/* A second name, not a rename: at no moment is there no checkpoint. */
static int keep_aside(struct store *store, struct err *e)
{
	int dir_fd = store->lock.dir_fd;
	const char *name = store->found.kept_as;

	if ((!names_file(dir_fd, name, store->file.fd) &&
	     store_dir_link(dir_fd, STORE_NAME, name) < 0) ||
	    store_dir_sync(dir_fd) < 0)
		return store_fail(store, "keep aside the damaged", e);
	return 0;
}

static int reopen_for_writing(struct store *store, struct err *e)
{
	int fd = open_checkpoint(store->lock.dir_fd, O_RDWR | O_APPEND, e);

	if (fd < 0)
		return err_wrap(e, "cannot write '%s/" STORE_NAME "'", store->dir);
	fd_close(&store->file.fd);
	store->file.fd = fd;
	/* A copy restored by hand may be open to all. */
	fchmod(fd, 0600);
	return 0;
}

int store_prepare(struct store *store, struct err *e)
{
	const struct store_report *found = &store->found;
	struct store_file *file = &store->file;

	if ((found->found && reopen_for_writing(store, e) < 0) ||
	    (found->damaged && keep_aside(store, e) < 0))
		return -1;
	store_lock_leave_note(&store->lock);
	unlinkat(store->lock.dir_fd, STORE_TEMP_NAME, 0);
	if (!store->unsound && found->torn_bytes) {
		file->end -= found->torn_bytes;
		store->unsound = store_file_cut(file) < 0;
	}
	if (!store->unsound)
		store_file_hold(file, store_reserve_size(store));
	store->prepared = true;
	return 0;
}
