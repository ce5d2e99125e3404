#include <sys/sysmacros.h>

#include "nsutil/log.h"
#include "supervisor/volume/check.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/keeper.h"
#include "supervisor/volume/map.h"
#include "supervisor/volume/steps.h"

struct published {
	struct volume_path *vpath;
	struct traits traits;
	bool fresh, isolation_failed;
};

static int compare_with_request(struct op *op)
{
	struct published *s = op_state(op);

	check_context(op, s->vpath, s->fresh);
	if (s->vpath->kind == VPATH_STAGING)
		return STEP_DONE;
	check_filesystem(op, s->vpath);
	check_writable(op, s->vpath, s->traits);
	if (s->fresh && ownership_spec_is_empty(&s->vpath->record.ownership_spec))
		vpath_set_warning(s->vpath, WARNING_OWNERSHIP, NULL);
	return STEP_NEXT;
}

/* What a symlink leads to is not known to be the volume. Under `map`, map.h refuses it. */
static int skip_ownership_of_symlink(struct op *op)
{
	struct volume_path *vpath = ((struct published *)op_state(op))->vpath;

	if (vpath_view(vpath)->kind != PATH_SYMLINK ||
	    vpath->record.ownership == OWNERSHIP_SETTLED ||
	    vpath->record.ownership_spec.method == OWN_METHOD_MAP)
		return STEP_NEXT;
	check_warn(vpath, WARNING_OWNERSHIP, "ownership is not applied: it is a symbolic link");
	vpath->record.ownership = OWNERSHIP_SETTLED;
	return STEP_NEXT;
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

static int enforce_read_only(struct op *op)
{
	struct published *s = op_state(op);

	return make_read_only(op, s->vpath, s->traits, s->fresh);
}

/* Workloads that have the plugin's own mount would not see it, so only a new target gets one. */
static int keep(struct op *op)
{
	struct published *s = op_state(op);
	struct volume_path *vpath = s->vpath;
	const struct mount_stack *stack = mount_view_find(vpath_view(vpath), "");
	bool interrupted = vpath->state.phase == PHASE_SETUP && vpath->record.keeper.id;

	if (!s->traits.keep || vpath->kind != VPATH_TARGET || !(s->fresh || interrupted) ||
	    !view_has_fuse(vpath_view(vpath)) || !own_map_is_empty(&vpath->record.map))
		return STEP_NEXT;
	if (stack && vpath->record.isolated)
		return keeper_set_up(op, vpath);
	check_warn(
		vpath, WARNING_KEEPER,
		"it has no keeper: that takes a single mount on the target itself, and Linux 5.12");
	return STEP_NEXT;
}

static int restore_map(struct op *op)
{
	struct published *s = op_state(op);

	return map_restore(op, s->vpath, s->fresh);
}

static const struct sequence published = {
	.steps = {
		compare_with_request, /* all that a staging path gets */
		skip_ownership_of_symlink,
		isolate,
		note_isolation,
		check_not_lost,
		enforce_read_only,
		keep,
		restore_map,
	},
};

int after_publish(struct op *op, struct volume_path *vpath, struct traits traits, bool fresh)
{
	return op_run(op, &published, (struct published){ vpath, traits, .fresh = fresh });
}
