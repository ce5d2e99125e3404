#include <sys/sysmacros.h>

#include "nsutil/log.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/steps.h"

struct published {
	struct volume_path *vpath;
	struct traits traits;
	bool fresh, isolation_failed;
};

/* What a symlink leads to is not known to be the volume. */
static int skip_if_symlink(struct op *op)
{
	struct volume_path *vpath = ((struct published *)op_state(op))->vpath;

	if (vpath_view(vpath)->kind != PATH_SYMLINK)
		return STEP_NEXT;
	if (vpath->record.ownership != OWNERSHIP_SETTLED)
		log_warn("volume '%s': ownership is not applied at '%s': it is a symbolic link",
			 volume_label(op->volume), vpath->path);
	vpath->record.ownership = OWNERSHIP_SETTLED;
	return STEP_DONE;
}

/* A new target that can be healed gets a peer group of its own, so that a heal can overmount it by
 * itself. */
static int isolate(struct op *op)
{
	struct published *s = op_state(op);
	const struct mount_stack *stack = mount_view_find(vpath_view(s->vpath), "");

	if (!s->fresh)
		return STEP_NEXT;
	s->vpath->record.isolated = false;
	if (s->vpath->kind != VPATH_TARGET || !stack || stack->layers > 1 ||
	    !(mount_layer_is_fuse(&stack->top) ||
	      (traits_allow_remount(&s->traits) && major(stack->top.device) == 0)))
		return STEP_NEXT;
	return op_job(op, &(struct job){ .kind = JOB_ISOLATE }, s->vpath->path, "");
}

static int note_isolation(struct op *op)
{
	struct published *s = op_state(op);

	if (!op->result)
		return STEP_NEXT;
	s->isolation_failed = op->result->status != JOB_DONE;
	s->vpath->record.isolated = !s->isolation_failed;
	if (!s->isolation_failed)
		return STEP_NEXT;
	log_warn("volume '%s': a heal will not reach the workloads of '%s': %s",
		 volume_label(op->volume), s->vpath->path, op->result->err.msg);
	invalidate_observation(s->vpath);
	return inspect(op, s->vpath, INSPECT_MOUNTS);
}

/* An isolation that failed may have left nothing on the target. */
static int check_not_lost(struct op *op)
{
	struct published *s = op_state(op);

	if (!s->isolation_failed)
		return STEP_NEXT;
	if (vpath_view(s->vpath)->count > 0)
		return STEP_NEXT;
	return err_set(&op->err, ERR_PENDING, 0, "its new mount at '%s' was lost", s->vpath->path);
}

/* For the host too, under a preset whose orchestrator does not see to that. */
static int make_read_only(struct op *op)
{
	struct published *s = op_state(op);
	const struct volume_path *vpath = s->vpath;
	const struct mount_stack *stack = mount_view_find(vpath_view(vpath), "");
	/* The job exposes the directory beneath for a moment, in which a new task could bind that.
	 */
	bool done_before = vpath->state.phase == PHASE_UP && vpath->record.traits.read_only &&
			   stack && stack->top.read_only;

	/* A read-only mount does not keep anybody from writing to a device. */
	if (!op->node->roots.preset->drops_read_only || !s->traits.read_only || s->traits.block ||
	    !stack || done_before)
		return STEP_NEXT;
	return op_job(op, &(struct job){ .kind = JOB_MAKE_READ_ONLY }, vpath->path, "");
}

static int check_read_only(struct op *op)
{
	if (op_check_job(op) == 0)
		return STEP_NEXT;
	err_prepend(&op->err, "its access mode is read-only, which cannot be enforced");
	return op_guard_waived(op) ? STEP_NEXT : -1;
}

static const struct sequence published = {
	.steps = {
		skip_if_symlink,
isolate,
note_isolation,
		check_not_lost,
		make_read_only,
		check_read_only,
	},
};

int after_publish(struct op *op, struct volume_path *vpath, struct traits traits, bool fresh)
{
	if (vpath->kind == VPATH_STAGING)
		return STEP_NEXT;
	return op_run(op, &published, (struct published){ vpath, traits, .fresh = fresh });
}
