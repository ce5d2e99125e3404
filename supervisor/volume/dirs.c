#include "supervisor/volume/dirs.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/log.h"
#include "nsutil/path.h"
#include "supervisor/state/checkpoint/checkpoint.h"

bool dirs_are_changing(const struct volume_table *volumes, const char *path)
{
	char ancestor[PATH_MAX];

	snprintf(ancestor, sizeof ancestor, "%s", path);
	for (size_t length = strlen(ancestor); length; length = path_parent_length(path, length)) {
		ancestor[length] = '\0';

		const struct made_dir *dir = made_dir_find(volumes, ancestor);
		if (dir && dir->removing)
			return true;
	}
	return false;
}

/* How much of the path's path must exist before its call. The plugin makes the target. */
static size_t needed_length(const struct op *op, const struct volume_path *vpath)
{
	size_t length = strlen(vpath->path);

	if (vpath->level == LEVEL_STAGE ||
	    (op->node->settings->create_target && !vpath->traits.block))
		return length;
	return path_parent_length(vpath->path, length);
}

static size_t existing_length(const struct op *op, const struct volume_path *vpath)
{
	return op->before->from_table ? strlen(vpath->path) : op->before->view.existing;
}

int dirs_plan(struct op *op, const struct volume_path *vpath)
{
	struct volume_table *volumes = &op->node->volumes;
	char path[PATH_MAX];

	for (size_t length = needed_length(op, vpath); length > existing_length(op, vpath);
	     length = path_parent_length(vpath->path, length)) {
		snprintf(path, sizeof path, "%.*s", (int)length, vpath->path);
		if (made_dir_find(volumes, path))
			continue;

		struct made_dir *dir = made_dir_new(volumes, path);
		if (!dir)
			return err_nomem(&op->err);
		if (checkpoint_save_dir(volumes, dir, false, STORE_LAZY, &op->err) < 0) {
			made_dir_free(volumes, dir);
			return -1;
		}
	}
	return 0;
}

static void made(struct op *op)
{
	if (op->result->status == JOB_DONE) {
		op->after_dirs(op);
		return;
	}
	op->err = op->result->err;
	op_fail(op);
}

void dirs_make(struct op *op, const struct volume_path *vpath, op_fn *next)
{
	/* A workload on a plain host must be able to pass through a target's parents. */
	struct job job = { .kind = JOB_MAKE_DIR,
			   .make = { existing_length(op, vpath),
				     vpath->level == LEVEL_STAGE ? 0750 : 0755 } };
	size_t length = needed_length(op, vpath);
	char path[PATH_MAX];

	if (length <= job.make.existing) {
		next(op);
		return;
	}
	snprintf(path, sizeof path, "%.*s", (int)length, vpath->path);
	op->after_dirs = next;
	op_job(op, &job, path, "", made);
}

static void remove_next(struct op *op);

static void removed(struct op *op)
{
	struct volume_table *volumes = &op->node->volumes;
	struct made_dir *dir = made_dir_find(volumes, op->dir_to_remove);
	bool gone = op->result->status == JOB_DONE;
	struct err e;

	dir->removing = false;
	if (!gone) {
		int why = op->result->err.sys;

		log_info("leaving a directory behind: %s", op->result->err.msg);
		dir->orphaned = why == ENOTEMPTY || why == EBUSY || why == ENOTDIR || dir->orphaned;
		*op->dir_to_remove = '\0';
	}
	/* If this is lost, the directory is merely tried once more. */
	checkpoint_save_dir(volumes, dir, gone, STORE_TEARDOWN | STORE_LAZY, &e);
	if (gone)
		made_dir_free(volumes, dir);
	remove_next(op);
}

static void remove_next(struct op *op)
{
	struct volume_table *volumes = &op->node->volumes;
	char *path = op->dir_to_remove;

	for (; path && *path && !vpath_within(volumes, path);
	     path[path_parent_length(path, strlen(path))] = '\0') {
		struct made_dir *dir = made_dir_find(volumes, path);

		if (!dir)
			continue;
		/* Somebody else's attempt may fail on what this operation has only now removed. */
		if (dir->removing) {
			op_later(op, DIRS_PAUSE_MS, remove_next);
			return;
		}
		dir->removing = true;
		op_job(op, &(struct job){ .kind = JOB_REMOVE_DIR }, path, "", removed);
		return;
	}
	op_later(op, 0, op->after_dirs);
}

void dirs_remove(struct op *op, const char *path, op_fn *next)
{
	free(op->dir_to_remove);
	op->dir_to_remove = strdup(path);
	op->after_dirs = next;
	remove_next(op);
}
