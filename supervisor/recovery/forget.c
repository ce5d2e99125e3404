#include "supervisor/recovery/forget.h"

#include "nsutil/log.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/walk.h"

static void leave_orphan(struct volume_table *volumes, const struct volume_path *vpath)
{
	struct made_dir *dir = made_dir_find(volumes, vpath->path);
	struct err e;

	if (!dir && vpath->level == LEVEL_PUBLISH && !vpath->traits.block)
		dir = made_dir_new(volumes, vpath->path);
	if (dir) {
		dir->orphaned = true;
		checkpoint_save_dir(volumes, dir, false, STORE_TEARDOWN | STORE_LAZY, &e);
	}
}

void forget_volume(struct op *op)
{
	struct volume_table *volumes = &op->node->volumes;
	struct volume_path *vpath;

	/* Nobody else knows of a scratch target, and the one that it healed has its own bind. */
	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (vpath->stands_for && vpath->mount_count > 0) {
			vpath_forget_mounts(vpath);
			op_job(op, &(struct job){ .kind = JOB_DETACH_ALL }, vpath->path, "",
			       forget_volume);
			return;
		}
	walk_interrupt(op->volume);
	while ((vpath = TAILQ_FIRST(&op->volume->paths))) {
		leave_orphan(volumes, vpath);
		vpath_free(volumes, vpath);
	}
	volume_unmanage(op->volume);
	log_info("volume '%s': forgotten", volume_label(op->volume));
	op->failed = checkpoint_save_volume(volumes, op->volume, STORE_TEARDOWN, &op->err) < 0;
	op->arrived(op);
}
