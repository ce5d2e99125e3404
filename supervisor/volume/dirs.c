#include "supervisor/volume/dirs.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "nsutil/log.h"
#include "nsutil/path.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/record.h"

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

/* How much of the path must exist before its call. The plugin makes the target, unless the caller
 * had: that may have gone with an unpublish that nssup had to finish first. */
static size_t needed_length(const struct op *op, const struct volume_path *vpath)
{
	size_t length = strlen(vpath->path);
	bool makes_target = op->node->settings->create_target ||
			    (vpath == op->caller.vpath && op->caller.had_directory);

	if (vpath->kind == VPATH_STAGING || (makes_target && !vpath->record.traits.block))
		return length;
	return path_parent_length(vpath->path, length);
}

static size_t existing_length(const struct volume_path *vpath, const struct observation *before)
{
	return before->from_table ? strlen(vpath->path) : before->view.existing;
}

int dirs_plan(struct op *op, const struct volume_path *vpath, const struct observation *before)
{
	struct volume_table *volumes = &op->node->volumes;
	size_t length = needed_length(op, vpath), existing = existing_length(vpath, before);
	char path[PATH_MAX];

	/* Nobody else will remove a scratch mount's two directories, whoever has made them. */
	if (vpath->kind == VPATH_SCRATCH) {
		length = strlen(vpath->path);
		existing = MIN(existing, path_parent_length(vpath->path, length) - 1);
	}
	for (; length > existing; length = path_parent_length(vpath->path, length)) {
		snprintf(path, sizeof path, "%.*s", (int)length, vpath->path);
		if (made_dir_find(volumes, path))
			continue;

		struct made_dir *dir = made_dir_new(volumes, path);
		if (!dir)
			return err_nomem(&op->err);
		if (checkpoint_save_dir(volumes, dir, false, record_flags(vpath) | STORE_LAZY,
					&op->err) < 0) {
			made_dir_free(volumes, dir);
			return -1;
		}
	}
	return 0;
}

int dirs_make(struct op *op, const struct volume_path *vpath, const struct observation *before)
{
	/* A workload on a plain host must be able to pass through a target's parents. */
	mode_t mode = vpath->kind == VPATH_STAGING ? 0750 : 0755;
	struct job job = { .kind = JOB_MAKE_DIR, .make = { existing_length(vpath, before), mode } };
	size_t length = needed_length(op, vpath);
	char path[PATH_MAX];

	if (length <= job.make.existing)
		return STEP_NEXT;
	snprintf(path, sizeof path, "%.*s", (int)length, vpath->path);
	return op_job(op, &job, path, "");
}

/* The state is the path, which is cut back to each of its parents. */
static int remove_next(struct op *op)
{
	struct volume_table *volumes = &op->node->volumes;
	char *path = op_state(op);

	for (; *path && !vpath_within(volumes, path);
	     path[path_parent_length(path, strlen(path))] = '\0') {
		struct made_dir *dir = made_dir_find(volumes, path);

		if (!dir)
			continue;
		/* Somebody else's attempt may fail on what this operation has only now removed. */
		if (dir->removing)
			return then(op_sleep(op, DIRS_PAUSE_MS), STEP_AGAIN);
		dir->removing = true;
		return op_job(op, &(struct job){ .kind = JOB_REMOVE_DIR }, path, "");
	}
	return STEP_DONE;
}

static int record_removal(struct op *op)
{
	struct volume_table *volumes = &op->node->volumes;
	struct made_dir *dir = made_dir_find(volumes, op_state(op));
	bool gone = op->result->status == JOB_DONE;
	struct err e;

	dir->removing = false;
	if (!gone) {
		int why = op->result->err.sys;

		log_info("leaving a directory behind: %s", op->result->err.msg);
		dir->orphaned = why == ENOTEMPTY || why == EBUSY || why == ENOTDIR || dir->orphaned;
	}
	/* If this is lost, the directory is merely tried once more. */
	checkpoint_save_dir(volumes, dir, gone, STORE_TEARDOWN | STORE_LAZY, &e);
	if (gone)
		made_dir_free(volumes, dir);
	return gone ? STEP_RESTART : STEP_DONE;
}

int dirs_remove(struct op *op, const char *path)
{
	static const struct sequence removal = { .steps = { remove_next, record_removal } };

	return op_push(op, &removal, path, strlen(path) + 1);
}
