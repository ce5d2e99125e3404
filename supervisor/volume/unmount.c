#include "supervisor/volume/steps.h"

#include "nsutil/log.h"
#include "supervisor/checkpoint/checkpoint.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/look.h"
#include "supervisor/volume/scratch.h"

void unmount_stack(struct op *op, struct job *job, unsigned index, op_fn *next)
{
	struct mount_stack stack = op->site->seen->view.stacks[index];

	look_again_at_all(op->volume);
	op_job(op, job, op->site->path, stack.below, next);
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
static bool has_peers(const struct site *target)
{
	const struct site *site;

	TAILQ_FOREACH(site, &target->volume->sites, entry)
		if (site != target && site->level == LEVEL_PUBLISH)
			return target->level == LEVEL_PUBLISH && !target->traits.block;
	return false;
}

static void flattened(struct op *op)
{
	if (op->result->status != JOB_DONE)
		log_warn("volume '%s': %s", volume_label(op->volume), op->result->err.msg);
	drive(op);
}

void step_peel(struct op *op)
{
	const struct site *site = op->site;
	const struct mount_stack *stack = site_excess(site, &site->seen->view);
	struct job job = { .kind = stack->copies > 0 ? JOB_PEEL_COPIES : JOB_PEEL_TO,
			   .keep = site->height };
	bool flatten = stack->copies == 0 && site->height <= 1 && !site->isolated &&
		       has_peers(site) && op->attempts[ACTION_PEEL][site->level] < MOUNT_VIEW_MAX;

	if (flatten)
		job.kind = JOB_FLATTEN;
	log_warn("volume '%s': peeling extra layers off '%s%s', which has %u",
		 volume_label(op->volume), site->path, stack->below, stack->layers);
	unmount_stack(op, &job, stack - site->seen->view.stacks, flatten ? flattened : unmounted);
}

static void clear_dead(struct op *op)
{
	struct site *site = op->site;
	const struct mount_view *view = &site->seen->view;
	unsigned turn = op->attempts[ACTION_CLEAR_DEAD][site->level];

	if (scratch_can_cover(op)) {
		step_cover(op);
		return;
	}
	/* Once the mount has gone, nothing else tells this loss from a fenced node's. */
	if (site->wanted && !site->daemon_died) {
		site->daemon_died = true;
		checkpoint_note_volume(&op->node->ledger, op->volume, STORE_TEARDOWN);
	}
	log_info("volume '%s': detaching the dead mount at '%s'", volume_label(op->volume),
		 site->path);
	site->ailment = SIGHT_OK;
	unmount_stack(op, &(struct job){ .kind = JOB_DETACH_DEAD }, turn % view->count, unmounted);
}

static void pinned(struct op *op)
{
	struct site *site = op->site;

	if (op->result->status == JOB_DONE && op->result->fd >= 0)
		pins_add(&site->stale, site->seen->view.stacks[0].top.device, op->result->fd);
	clear_dead(op);
}

void step_clear_dead(struct op *op)
{
	const struct site *site = op->site;

	if (site->level == LEVEL_PUBLISH && site->wanted && !site->stands_for && !site->uncovered)
		op_job(op, &(struct job){ .kind = JOB_PIN }, site->path,
		       site->seen->view.stacks[0].below, pinned);
	else
		clear_dead(op);
}
