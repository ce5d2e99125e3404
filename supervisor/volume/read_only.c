#include "supervisor/volume/read_only.h"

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

void make_target_read_only(struct op *op, struct volume_path *vpath, const struct traits *traits,
			   op_fn *next)
{
	const struct mount_stack *stack = mount_view_find(&vpath->seen->view, "");
	/* Sealing uncovers the directory for a moment, in which a new task could bind that. */
	bool done_before = vpath->phase == PHASE_UP && vpath->traits.read_only && stack &&
			   stack->top.read_only;

	/* A read-only mount does not keep anybody from writing to a device. */
	if (!op->node->roots.preset->drops_read_only || vpath->level != LEVEL_PUBLISH ||
	    !traits->read_only || traits->block || !stack || done_before) {
		next(op);
		return;
	}
	op->after_seal = next;
	op_job(op, &(struct job){ .kind = JOB_MAKE_READ_ONLY }, vpath->path, "", sealed);
}
