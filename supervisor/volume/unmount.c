#include "supervisor/volume/steps.h"

#include "nsutil/log.h"
#include "supervisor/checkpoint/checkpoint.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/look.h"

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

static bool has_other_sites(const struct site *site)
{
	return TAILQ_NEXT(TAILQ_FIRST(&site->volume->sites), entry);
}

void step_peel(struct op *op)
{
	const struct site *site = op->site;
	const struct mount_stack *stack = site->seen->view.stacks;

	while (stack->layers < 2)
		stack++;

	struct job job = { .kind = JOB_PEEL_TO, .keep = 1 };
	if (stack->copies > 0)
		job.kind = JOB_PEEL_COPIES;
	else if (has_other_sites(site) && site->level == LEVEL_PUBLISH && !site->traits.block)
		job.kind = JOB_FLATTEN;
	log_warn("volume '%s': peeling the %u layers at '%s%s' down to one",
		 volume_label(op->volume), stack->layers, site->path, stack->below);
	unmount_stack(op, &job, stack - site->seen->view.stacks, unmounted);
}

void step_clear_dead(struct op *op)
{
	struct site *site = op->site;
	const struct mount_view *view = &site->seen->view;
	unsigned turn = op->attempts[ACTION_CLEAR_DEAD][site->level];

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
