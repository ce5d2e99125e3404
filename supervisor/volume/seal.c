#include "supervisor/volume/seal.h"

static void sealed(struct op *op)
{
	if (op->result->status != JOB_DONE) {
		op->err = op->result->err;
		err_prepend(&op->err, "its access mode is read-only, which cannot be enforced");
		if (!op_guard_waived(op)) {
			op_fail(op);
			return;
		}
	}
	op->after_seal(op);
}

void seal_target(struct op *op, struct site *site, const struct traits *traits, op_fn *next)
{
	const struct mount_stack *stack = mount_view_find(&site->seen->view, "");
	/* Sealing uncovers the directory for a moment, in which a new task could bind that. */
	bool done_before =
		site->phase == PHASE_UP && site->traits.read_only && stack && stack->top.read_only;

	/* A read-only mount does not keep anybody from writing to a device. */
	if (!op->node->roots.preset->drops_read_only || site->level != LEVEL_PUBLISH ||
	    !traits->read_only || traits->block || !stack || done_before) {
		next(op);
		return;
	}
	op->after_seal = next;
	op_job(op, &(struct job){ .kind = JOB_SEAL }, site->path, "", sealed);
}
