#include "supervisor/volume/steps.h"

#include "nsutil/log.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/scratch.h"

void unmount_stack(struct op *op, struct job *job, unsigned index, op_fn *next)
{
	struct mount_stack stack = op->vpath->seen->view.stacks[index];

	look_again_at_all(op->volume);
	op_job(op, job, op->vpath->path, stack.below, next);
}

static void unmounted(struct op *op)
{
	if (op->result->status == JOB_DONE) {
		drive(op);
		return;
	}
	op->err = op->result->err;
	op->err.kind = ERR_PENDING;
	op_fail(op);
}

/* Whether taking a layer off this target could propagate to another. */
static bool has_peers(const struct volume_path *target)
{
	const struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &target->volume->paths, entry)
		if (vpath != target && vpath->level == LEVEL_PUBLISH)
			return target->level == LEVEL_PUBLISH && !target->traits.block;
	return false;
}

static void flattened(struct op *op)
{
	if (op->result->status != JOB_DONE)
		log_warn("volume '%s': %s", volume_label(op->volume), op->result->err.msg);
	drive(op);
}

void step_unstack(struct op *op)
{
	const struct volume_path *vpath = op->vpath;
	const struct mount_stack *stack = vpath_excess(vpath, &vpath->seen->view);
	struct job job = { .kind = stack->copies > 0 ? JOB_UNSTACK_COPIES : JOB_UNSTACK_TO,
			   .keep = vpath->height };
	bool flatten = stack->copies == 0 && vpath->height <= 1 && !vpath->isolated &&
		       has_peers(vpath) &&
		       op->attempts[ACTION_UNSTACK][vpath->level] < MOUNT_VIEW_MAX;

	if (flatten)
		job.kind = JOB_FLATTEN;
	log_warn("volume '%s': peeling extra layers off '%s%s', which has %u",
		 volume_label(op->volume), vpath->path, stack->below, stack->layers);
	unmount_stack(op, &job, stack - vpath->seen->view.stacks, flatten ? flattened : unmounted);
}

static void clear_dead(struct op *op)
{
	struct volume_path *vpath = op->vpath;
	const struct mount_view *view = &vpath->seen->view;
	unsigned turn = op->attempts[ACTION_CLEAR_DEAD][vpath->level];

	if (scratch_can_overmount(op)) {
		step_overmount(op);
		return;
	}
	/* Once the mount has gone, nothing else tells this loss from a fenced node's. */
	if (vpath->wanted && !vpath->daemon_died) {
		vpath->daemon_died = true;
		checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	}
	log_info("volume '%s': detaching the dead mount at '%s'", volume_label(op->volume),
		 vpath->path);
	vpath->probe_result = MOUNT_OK;
	unmount_stack(op, &(struct job){ .kind = JOB_DETACH_DEAD }, turn % view->count, unmounted);
}

static void pinned(struct op *op)
{
	struct volume_path *vpath = op->vpath;

	if (op->result->status == JOB_DONE && op->result->fd >= 0)
		pins_add(&vpath->stale, vpath->seen->view.stacks[0].top.device, op->result->fd);
	clear_dead(op);
}

void step_clear_dead(struct op *op)
{
	const struct volume_path *vpath = op->vpath;

	if (vpath->level == LEVEL_PUBLISH && vpath->wanted && !vpath->stands_for &&
	    !vpath->uncovered)
		op_job(op, &(struct job){ .kind = JOB_PIN }, vpath->path,
		       vpath->seen->view.stacks[0].below, pinned);
	else
		clear_dead(op);
}
