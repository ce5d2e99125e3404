#include "supervisor/volume/dirs.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/log.h"
#include "nsutil/path.h"
#include "supervisor/checkpoint/checkpoint.h"

bool dirs_are_changing(const struct ledger *ledger, const char *path)
{
	char ancestor[PATH_MAX];

	snprintf(ancestor, sizeof ancestor, "%s", path);
	for (size_t length = strlen(ancestor); length; length = path_parent_length(path, length)) {
		ancestor[length] = '\0';

		const struct made_dir *dir = ledger_dir(ledger, ancestor);
		if (dir && dir->removing)
			return true;
	}
	return false;
}

/* How much of the site's path must exist before its call. The plugin makes the target. */
static size_t needed_length(const struct op *op, const struct site *site)
{
	size_t length = strlen(site->path);

	if (site->level == LEVEL_STAGE ||
	    (op->node->settings->create_target && !site->traits.block))
		return length;
	return path_parent_length(site->path, length);
}

static size_t existing_length(const struct op *op, const struct site *site)
{
	return op->before->from_table ? strlen(site->path) : op->before->view.existing;
}

int dirs_plan(struct op *op, const struct site *site)
{
	struct ledger *ledger = &op->node->ledger;
	char path[PATH_MAX];

	for (size_t length = needed_length(op, site); length > existing_length(op, site);
	     length = path_parent_length(site->path, length)) {
		snprintf(path, sizeof path, "%.*s", (int)length, site->path);
		if (ledger_dir(ledger, path))
			continue;

		struct made_dir *dir = made_dir_new(ledger, path);
		if (!dir)
			return err_nomem(&op->err);
		if (checkpoint_save_dir(ledger, dir, false, STORE_LAZY, &op->err) < 0) {
			made_dir_free(ledger, dir);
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

void dirs_make(struct op *op, const struct site *site, op_fn *next)
{
	/* A workload on a plain host must be able to pass through a target's parents. */
	struct job job = { .kind = JOB_MAKE_DIR,
			   .make = { existing_length(op, site),
				     site->level == LEVEL_STAGE ? 0750 : 0755 } };
	size_t length = needed_length(op, site);
	char path[PATH_MAX];

	if (length <= job.make.existing) {
		next(op);
		return;
	}
	snprintf(path, sizeof path, "%.*s", (int)length, site->path);
	op->after_dirs = next;
	op_job(op, &job, path, "", made);
}

static void remove_next(struct op *op);

static void removed(struct op *op)
{
	struct ledger *ledger = &op->node->ledger;
	struct made_dir *dir = ledger_dir(ledger, op->dir_to_remove);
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
	checkpoint_save_dir(ledger, dir, gone, STORE_TEARDOWN | STORE_LAZY, &e);
	if (gone)
		made_dir_free(ledger, dir);
	remove_next(op);
}

static void remove_next(struct op *op)
{
	struct ledger *ledger = &op->node->ledger;
	char *path = op->dir_to_remove;

	for (; path && *path && !ledger_site_within(ledger, path);
	     path[path_parent_length(path, strlen(path))] = '\0') {
		struct made_dir *dir = ledger_dir(ledger, path);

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
