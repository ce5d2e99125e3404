#include "supervisor/volume/steps.h"

#include "nsutil/log.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/compose.h"
#include "supervisor/volume/dirs.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/read_only.h"
#include "supervisor/volume/scratch.h"

/* An orchestrator's publish needs the staging path back, but only because a guard says so. */
static void fail_step(struct op *op)
{
	if (op->request && op->vpath->level == LEVEL_STAGE && !drive_has_request(op, true) &&
	    op->vpath->established) {
		err_prepend(&op->err, "its mount at '%s' has gone and cannot be staged again",
			    op->vpath->path);
		if (op_guard_waived(op)) {
			op->chain[LEVEL_STAGE] = NULL;
			drive(op);
			return;
		}
		/* A final code would tell kubelet that the target is not mounted. */
		if (op->requested && op->requested->seen && op->requested->seen->view.count > 0)
			op->err.kind = ERR_PENDING;
	}
	op_fail(op);
}

/* A target that is already there has had its one chance of a walk: a workload may be using it. */
static void plan_ownership(struct op *op, struct volume_path *vpath)
{
	const struct request *request = op->request;
	bool repeated = vpath_is_live(vpath, &op->before->view) || vpath->daemon_died;

	if (!repeated) {
		vpath->spec = request->spec;
		if (ownership_spec_is_empty(&vpath->spec))
			vpath->ownership = OWNERSHIP_SETTLED;
		else if (vpath->ownership == OWNERSHIP_SETTLED)
			vpath->ownership = OWNERSHIP_PENDING;
	}
	if (!repeated && request->withheld)
		log_info("volume '%s': %s not applied at '%s': %s", volume_label(op->volume),
			 ownership_spec_is_empty(&vpath->spec) ? "ownership is" : "the group is",
			 vpath->path, request->withheld);
	else if (repeated && vpath->ownership == OWNERSHIP_SETTLED &&
		 !ownership_spec_is_empty(&request->spec))
		log_info("volume '%s': ownership is not applied at '%s': it is already published",
			 volume_label(op->volume), vpath->path);
}

static int record_intent(struct op *op, struct volume_path *vpath)
{
	bool own = drive_has_request(op, true), wanted = vpath->wanted;

	if (own && vpath->level == LEVEL_PUBLISH)
		plan_ownership(op, vpath);
	/* A repeat of what holds changes no state, whatever comes of it. */
	if (vpath->phase == PHASE_UP && vpath_health(vpath, &op->before->view) != MOUNT_MISSING &&
	    op->before->view.kind != PATH_ABSENT)
		return 0;
	if (own && !vpath->established && (remember_request(op) < 0 || remember_secrets(op) < 0))
		return -1;
	if (vpath->phase == PHASE_DOWN && !vpath->established)
		vpath->inherited = op->before->view.count > 0;
	if (dirs_plan(op, vpath) < 0)
		return -1;
	vpath->phase = PHASE_SETUP;
	vpath->wanted = true;
	if (checkpoint_save_volume(&op->node->volumes, op->volume, STORE_NEW_WORK, &op->err) == 0)
		return 0;
	vpath->phase = op->phase_before;
	vpath->wanted = wanted;
	return -1;
}

static void record_refusal(struct op *op, struct volume_path *vpath)
{
	bool did_nothing = op->phase_before == PHASE_DOWN && reply_is_rejection(op->reply) &&
			   vpath->seen->view.count == 0;

	op_explain_reply(op, request_layouts[vpath->level].setup_method);
	/* The cancellation need not have stopped the plugin. */
	if (op->reply->code == GRPC_DEADLINE_EXCEEDED)
		vpath->overdue = op->unsettled = true;
	if (vpath->established)
		return;
	if (op->adopted_staging && op->chain[LEVEL_STAGE])
		vpath_give_up(op->chain[LEVEL_STAGE]);
	if (vpath->inherited || did_nothing)
		vpath_give_up(vpath);
	else if (!reply_is_uncertain(op->reply))
		vpath->wanted = false;
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
}

/* Plugins have answered OK and left a workload on the node's own disk. */
static int check_mounted(struct op *op, const struct volume_path *vpath)
{
	const struct mount_view *view = &vpath->seen->view;
	const struct volume_path *staging = op->chain[LEVEL_STAGE];
	bool bare = view->kind == PATH_ABSENT || view->kind == PATH_EMPTY_DIR;
	bool expected = vpath->mount_count > 0 || (vpath->level == LEVEL_PUBLISH && bare &&
						   staging && staging->mount_count > 0);

	if (view->kind == PATH_ABSENT && !expected)
		log_warn("volume '%s': the plugin answered OK, but '%s' does not exist",
			 volume_label(op->volume), vpath->path);
	if (view->count > 0 || !expected)
		return 0;
	err_fill(&op->err, ERR_PENDING, 0, "the plugin answered OK, but nothing is mounted at '%s'",
		 vpath->path);
	return op_guard_waived(op) ? 0 : -1;
}

/* A plugin that mounts two layers in one call also takes both off in one. */
static unsigned layers_added(const struct mount_view *before, const struct mount_view *after)
{
	const struct mount_stack *old =
		after->count ? mount_view_find(before, after->stacks[0].below) : NULL;

	return after->count && !old ? after->stacks[0].layers : 1;
}

static int record_success(struct op *op, struct volume_path *vpath)
{
	if (remember_request(op) < 0 || remember_secrets(op) < 0 || check_mounted(op, vpath) < 0)
		return -1;

	int changed = vpath_record_mounts(vpath, &vpath->seen->view, &op->err);
	if (changed < 0)
		return -1;
	if (vpath->phase != PHASE_UP) {
		log_info("volume '%s': %s at '%s'", volume_label(op->volume),
			 vpath->level == LEVEL_STAGE ? "staged" : "published", vpath->path);
		op->recovered = op->recovered || vpath->established;
		vpath->height = layers_added(&op->before->view, &vpath->seen->view);
		changed = 1;
	}
	vpath->phase = PHASE_UP;
	vpath->established = true;
	vpath->daemon_died = vpath->inherited = vpath->overdue = vpath->vanished = false;
	if (!changed && !op->volume->unsaved)
		return 0;
	return checkpoint_save_volume(&op->node->volumes, op->volume, STORE_NEW_WORK, &op->err);
}

/* Whether the call has put layers on a stack that served well enough. */
static bool find_excess(const struct op *op, const struct mount_stack *stack, struct job *job)
{
	const struct mount_stack *before = mount_view_find(&op->before->view, stack->below);

	if (before && stack->layers > before->layers && op->was_healthy)
		*job = (struct job){ .kind = JOB_UNSTACK_TO, .keep = before->layers };
	else if (stack->copies > 0)
		*job = (struct job){ .kind = JOB_UNSTACK_COPIES };
	else
		return false;
	return true;
}

static void succeeded(struct op *op)
{
	struct volume_path *target = op->chain[LEVEL_PUBLISH];

	/* Some plugins mend their targets when they stage. */
	if (target && target != op->vpath && op->phase_before != PHASE_DOWN)
		look_again(target);
	(record_success(op, op->vpath) == 0 ? drive : fail_step)(op);
}

static void answered(struct op *op);

static void unstacked(struct op *op)
{
	if (op->result->status != JOB_DONE)
		log_warn("volume '%s': %s", volume_label(op->volume), op->result->err.msg);
	answered(op);
}

static void seal(struct op *op)
{
	make_target_read_only(
		op, op->vpath,
		drive_has_request(op, true) ? &op->request->traits : &op->vpath->traits, succeeded);
}

static void answered(struct op *op)
{
	struct volume_path *vpath = op->vpath;
	struct job job;

	if (!look_at(op, vpath, LOOK_MOUNTS, answered))
		return;
	while (op->cursor < vpath->seen->view.count && op->reply->from_peer)
		if (find_excess(op, &vpath->seen->view.stacks[op->cursor++], &job)) {
			log_warn("volume '%s': the plugin stacked mounts at '%s'; peeling them",
				 volume_label(op->volume), vpath->path);
			unmount_stack(op, &job, op->cursor - 1, unstacked);
			return;
		}
	/* Some FUSE mounts get their daemon only after the publish has been answered. */
	vpath->seen->probed = MOUNT_VIEW_MAX;

	bool ok = op->reply->code == GRPC_OK;
	if (!ok)
		record_refusal(op, vpath);
	if (drive_has_request(op, true))
		op_keep_answer(op, true);
	if (ok)
		scratch_prepare_target(op, seal);
	else
		fail_step(op);
}

static void send_request(struct op *op)
{
	op->cursor = 0;
	op_call(op, request_layouts[op->vpath->level].setup_method,
		drive_has_request(op, true) ? op->metadata : NULL, answered);
}

void step_setup(struct op *op)
{
	struct volume_path *vpath = op->vpath;
	struct observation *seen = vpath->seen;

	if (seen->from_table && seen->view.count == 0) {
		op->err = seen->why;
		fail_step(op);
		return;
	}
	if (seen->view.kind == PATH_SYMLINK && vpath->phase == PHASE_DOWN && !vpath->established) {
		op_fail_with(op, ERR_INVALID, "'%s' is a symbolic link", vpath->path);
		return;
	}
	if (op->sole_vpath && vpath != op->sole_vpath) {
		op_fail_with(op, ERR_STATE, "its mount at '%s' has gone meanwhile", vpath->path);
		return;
	}
	op->phase_before = vpath->phase;
	op->was_healthy = vpath->phase == PHASE_UP && vpath_health(vpath, &seen->view) == MOUNT_OK;
	free(op->before);
	op->before = seen;
	vpath->seen = NULL;
	if (compose_setup(op) < 0 || record_intent(op, vpath) < 0)
		fail_step(op);
	else
		dirs_make(op, vpath, send_request);
}
