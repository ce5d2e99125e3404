#include "nsutil/log.h"
#include "supervisor/recovery/recover_volume.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/record.h"
#include "supervisor/volume/walk.h"

static void leave_orphan(struct volume_table *volumes, const struct volume_path *vpath)
{
	struct made_dir *dir = made_dir_find(volumes, vpath->path);
	struct err e;

	if (!dir && vpath->kind != VPATH_STAGING && !vpath->record.traits.block)
		dir = made_dir_new(volumes, vpath->path);
	if (dir) {
		dir->orphaned = true;
		checkpoint_save_dir(volumes, dir, false, STORE_TEARDOWN | STORE_LAZY, &e);
	}
}

/* Nobody else knows of a scratch mount, and the target that it healed has its own bind. */
static int detach_scratch_mounts(struct op *op)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (vpath_is_in_use(op, vpath))
			return err_set(&op->err, ERR_PENDING, 0,
				       "a call for it is still in progress");

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (vpath->kind == VPATH_SCRATCH && vpath->record.mount_count > 0) {
			vpath_forget_mounts(vpath);
			return then(op_job(op, &(struct job){ .kind = JOB_DETACH_ALL }, vpath->path,
					   ""),
				    STEP_AGAIN);
		}
	return STEP_NEXT;
}

static int drop_records(struct op *op)
{
	struct volume_table *volumes = &op->node->volumes;

	walk_interrupt(op->volume);
	for (struct volume_path *vpath; (vpath = TAILQ_FIRST(&op->volume->paths));) {
		leave_orphan(volumes, vpath);
		vpath_free(volumes, vpath);
	}
	volume_unmanage(op->volume);
	log_info("volume '%s': forgotten", volume_label(op->volume));
	return checkpoint_save_volume(volumes, op->volume, STORE_TEARDOWN, &op->err);
}

int forget_volume(struct op *op)
{
	static const struct sequence forget = {
		.steps = { detach_scratch_mounts, drop_records, record_check },
	};

	return op_push(op, &forget, NULL, 0);
}
