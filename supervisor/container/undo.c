#include "supervisor/container/undo.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/mount/share.h"
#include "nsutil/path.h"

struct undo_step {
	int (*revert)(const struct undo *undo, const struct undo_step *step, struct err *e);
	const char *path;
	size_t existing;
	const struct mount_table *before;
	struct shared_bind *share;
	struct stat status;
	struct undo_step *previous;
};

static int note(struct undo *undo, const struct undo_step *step, struct err *e)
{
	struct undo_step *copy = malloc(sizeof *copy);

	if (!copy)
		return err_nomem(e);
	*copy = *step;
	copy->previous = undo->last;
	undo->last = copy;
	return 0;
}

static int remove_dirs(const struct undo *undo, const struct undo_step *step, struct err *e)
{
	(void)undo;
	char path[PATH_MAX];

	for (size_t length = strlen(step->path); length > step->existing;
	     length = path_parent_length(step->path, length)) {
		snprintf(path, sizeof path, "%.*s", (int)length, step->path);
		if (path_remove_dir(path, e) < 0 && e->sys != EROFS)
			return -1;
	}
	return 0;
}

int undo_note_dirs(struct undo *undo, const char *path, struct err *e)
{
	struct undo_step step = { .revert = remove_dirs, .path = path };
	AUTO_FD int dir = path_open_dir(path, strlen(path), &step.existing, e);

	if (dir >= 0)
		return 0;
	return e->sys == ENOENT ? note(undo, &step, e) : -1;
}

static int unshare_dir(const struct undo *undo, const struct undo_step *step, struct err *e)
{
	return mount_unshare(undo->ns, step->before, step->path, e);
}

int undo_note_sharing(struct undo *undo, const struct mount_table *before, const char *path,
		      struct err *e)
{
	return note(undo,
		    &(struct undo_step){ .revert = unshare_dir, .path = path, .before = before },
		    e);
}

static int remove_shared_bind(const struct undo *undo, const struct undo_step *step, struct err *e)
{
	(void)undo;
	return shared_bind_undo(step->share, e);
}

int undo_note_shared_bind(struct undo *undo, struct shared_bind *share, struct err *e)
{
	return note(undo, &(struct undo_step){ .revert = remove_shared_bind, .share = share }, e);
}

static int restore_ownership(const struct undo *undo, const struct undo_step *step, struct err *e)
{
	(void)undo;
	const struct stat *then = &step->status;
	struct stat now;

	AUTO_FD int found = path_open_dir(step->path, strlen(step->path), NULL, e);
	if (found < 0)
		return -1;

	AUTO_FD int dir = openat(found, ".", O_RDONLY | O_CLOEXEC);
	if (dir < 0 || fstat(dir, &now) < 0)
		return err_sys(e, "cannot open '%s'", step->path);
	if (now.st_dev != then->st_dev || now.st_ino != then->st_ino ||
	    (now.st_uid == then->st_uid && now.st_gid == then->st_gid &&
	     now.st_mode == then->st_mode))
		return 0;
	if (fchown(dir, then->st_uid, then->st_gid) < 0 || fchmod(dir, then->st_mode & 07777) < 0)
		return err_sys(e, "cannot give '%s' its old owner and mode", step->path);
	return 0;
}

int undo_note_ownership(struct undo *undo, const char *path, struct err *e)
{
	struct undo_step step = { .revert = restore_ownership, .path = path };
	AUTO_FD int dir = path_open_dir(path, strlen(path), NULL, e);

	if (dir < 0)
		return -1;
	return fstat(dir, &step.status) < 0 ? err_sys(e, "cannot examine '%s'", path)
					    : note(undo, &step, e);
}

int undo_finish(struct undo *undo, int result, struct err *e)
{
	while (undo->last) {
		struct undo_step *step = undo->last;
		struct err trouble;

		if (result < 0 && step->revert(undo, step, &trouble) < 0)
			err_append(e, "not undone: %s", trouble.msg);
		if (result >= 0 && step->share)
			shared_bind_commit(step->share);
		undo->last = step->previous;
		free(step);
	}
	return result;
}
