#include "nsutil/log.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/steps.h"

int unmount_stack(struct op *op, struct volume_path *vpath, struct job *job, unsigned index)
{
	int started = op_job(op, job, vpath->path, vpath_view(vpath)->stacks[index].below);

	invalidate_observations(op->volume);
	return started;
}

int unmount_check(struct op *op)
{
	if (op_check_job(op) == 0)
		return STEP_NEXT;
	op->err.kind = ERR_PENDING;
	return -1;
}

bool target_has_peers(const struct volume_path *target)
{
	const struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &target->volume->paths, entry)
		if (vpath != target && (vpath->kind == VPATH_TARGET ||
					(vpath->kind == VPATH_SCRATCH && vpath_is_known(vpath))))
			return target->kind != VPATH_STAGING && !target->record.traits.block;
	return false;
}

struct unstacking {
	struct volume_path *vpath;
	bool flatten;
};

static int start_unstacking(struct op *op)
{
	struct unstacking *s = op_state(op);
	struct volume_path *vpath = s->vpath;
	const struct mount_stack *stack = vpath_excess(vpath, vpath_view(vpath));
	struct job job = { .kind = stack->copies > 0 ? JOB_UNSTACK_COPIES : JOB_UNSTACK_TO,
			   .keep = vpath->record.height };

	s->flatten = s->flatten && stack->copies == 0 && vpath->record.height <= 1 &&
		     !vpath->record.isolated && target_has_peers(vpath);
	if (s->flatten)
		job.kind = JOB_FLATTEN;
	log_warn("volume '%s': unstacking extra layers from '%s%s', which has %u",
		 volume_label(op->volume), vpath->path, stack->below, stack->layers);
	return unmount_stack(op, vpath, &job, stack - vpath_view(vpath)->stacks);
}

/* If flattening keeps failing, the machine's last attempts unstack instead. */
static int check_unstacking(struct op *op)
{
	struct unstacking *s = op_state(op);

	if (!s->flatten)
		return unmount_check(op);
	if (op_check_job(op) < 0)
		log_warn("volume '%s': %s", volume_label(op->volume), op->err.msg);
	return STEP_NEXT;
}

int unstack(struct op *op, const struct drive *drive, struct volume_path *vpath)
{
	static const struct sequence unstacking = { .steps = { start_unstacking,
							       check_unstacking } };
	bool may_flatten = drive->attempts[ACTION_UNSTACK][vpath_level(vpath)] < MOUNT_VIEW_MAX;

	return op_run(op, &unstacking, (struct unstacking){ vpath, may_flatten });
}
