/* Makes a target read-only if it was published so, whatever the plugin has done.
 *
 * The plugin's view of the mount proves nothing: a remount does not reach the host's copy. So the
 * mount is replaced, which does. That takes it from the plugin too, and leaves the directory
 * beneath bare for a moment, so some targets are left as they are, with a warning. */
#include "nsutil/text.h"
#include "supervisor/volume/check.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/steps.h"

struct read_only {
	struct volume_path *vpath;
	struct traits traits;
	bool fresh;
	struct err why;
};

/* Under Swarm nothing else keeps a reader from writing, so it has no exceptions. */
static bool is_mandatory(const struct op *op)
{
	return op->node->roots.preset->drops_read_only;
}

static bool orchestrator_enforces(const struct op *op)
{
	return op->node->roots.preset->binds_read_only && !op->volume->managed;
}

/* secrets-store-csi-driver demands `readonly`, mounts a tmpfs on the target, and writes there again
 * whenever a secret is rotated. A plugin has no other way into such a filesystem. Inline volumes
 * of other kinds may be filled in the same way, but for FUSE, whose daemon has the data. */
static bool plugin_may_update(const struct op *op, const struct read_only *s,
			      const struct mount_layer *top)
{
	static const char *const in_memory[] = { "tmpfs", "ramfs", NULL };
	const struct volume_path *staging = vpath_staging(&op->node->volumes, s->vpath);

	if (top->read_only || (staging && vpath_shows(staging, top->device, top->root_hash)))
		return false;
	return (text_is_among(top->fs_type, in_memory) && mount_layer_is_whole(top)) ||
	       (s->traits.ephemeral && orchestrator_enforces(op) && !mount_layer_is_fuse(top));
}

/* Whether the publish has yet to be answered, so that no workload can have the target. */
static bool is_unused(const struct read_only *s)
{
	return s->fresh || (s->vpath->state.phase == PHASE_SETUP && !s->vpath->state.inherited);
}

static int leave_writable(struct op *op, const char *why)
{
	struct read_only *s = op_state(op);

	if (!orchestrator_enforces(op))
		check_warn(s->vpath, WARNING_WRITABLE,
			   "it is writable, though it was published read-only, since %s; bind it "
			   "read-only into its workloads",
			   why);
	return STEP_DONE;
}

/* kubelet sends a volume's first access mode for every pod, writers too, so that is no request. */
static int skip_unless_asked(struct op *op)
{
	struct read_only *s = op_state(op);
	const struct mount_stack *stack = mount_view_find(vpath_view(s->vpath), "");

	if ((s->fresh && stack) || !s->traits.read_only)
		vpath_set_warning(s->vpath, WARNING_WRITABLE, NULL);
	/* A read-only mount does not keep anybody from writing to a device. */
	if (!s->traits.read_only || s->traits.block)
		return STEP_DONE;
	if (is_mandatory(op) || request_sets_readonly(check_request_of(op, s->vpath)))
		return STEP_NEXT;
	if (stack && !stack->top.read_only)
		check_warn(s->vpath, WARNING_WRITABLE,
			   "it is writable, since only its access mode is read-only; publish it "
			   "read-only to keep workloads from writing");
	return STEP_DONE;
}

static int replace_mount(struct op *op)
{
	struct read_only *s = op_state(op);
	const struct volume_path *vpath = s->vpath;
	const struct mount_stack *stack = mount_view_find(vpath_view(vpath), "");

	if (!stack)
		return leave_writable(op, "the target is no mount point");
	if (vpath->state.phase == PHASE_UP && vpath->record.traits.read_only && !s->fresh &&
	    stack->top.read_only)
		return STEP_DONE;
	if (!is_mandatory(op) && plugin_may_update(op, s, &stack->top))
		return leave_writable(op, "the plugin may have to update what is in it");
	if (!is_mandatory(op) && !is_unused(s))
		return stack->top.read_only ? STEP_DONE
					    : leave_writable(op, "it may be in use already");
	return op_job(op, &(struct job){ .kind = JOB_MAKE_READ_ONLY }, vpath->path, "");
}

static int inspect_after_failure(struct op *op)
{
	struct read_only *s = op_state(op);

	if (op_check_job(op) == 0) {
		vpath_set_warning(s->vpath, WARNING_WRITABLE, NULL);
		return STEP_DONE;
	}
	s->why = op->err;
	invalidate_observation(s->vpath);
	return inspect(op, s->vpath, INSPECT_MOUNTS);
}

/* Where it can never work, as on an old kernel, the publish is no worse than the plugin's own. */
static int fail_or_warn(struct op *op)
{
	struct read_only *s = op_state(op);
	const struct mount_stack *stack = mount_view_find(vpath_view(s->vpath), "");

	if (!stack)
		return err_set(&op->err, ERR_PENDING, 0, "its new mount at '%s' was lost",
			       s->vpath->path);
	if (is_mandatory(op) || err_is_temporary(&s->why)) {
		op->err = s->why;
		err_prepend(&op->err, "it is to be read-only, which cannot be enforced");
		if (!op_guard_waived(op))
			return -1;
	}
	/* The plugin has done it, though perhaps only in its own mount namespace. */
	if (stack->top.read_only &&
	    (orchestrator_enforces(op) || !op->node->roots.preset->must_propagate))
		return STEP_DONE;
	check_warn(s->vpath, WARNING_WRITABLE,
		   "it may be writable, though it was published read-only: %s", s->why.msg);
	return STEP_DONE;
}

int make_read_only(struct op *op, struct volume_path *vpath, struct traits traits, bool fresh)
{
	static const struct sequence read_only = {
		.steps = { skip_unless_asked, replace_mount, inspect_after_failure, fail_or_warn },
	};

	return op_run(op, &read_only, (struct read_only){ vpath, traits, .fresh = fresh });
}
