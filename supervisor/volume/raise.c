#include "supervisor/volume/steps.h"

#include "nsutil/log.h"
#include "supervisor/checkpoint/checkpoint.h"
#include "supervisor/volume/compose.h"
#include "supervisor/volume/dirs.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/look.h"
#include "supervisor/volume/scratch.h"
#include "supervisor/volume/seal.h"

/* An orchestrator's publish needs the staging path back, but only because a guard says so. */
static void fail_step(struct op *op)
{
	if (op->request && op->site->level == LEVEL_STAGE && !drive_has_request(op, true) &&
	    op->site->established) {
		err_prepend(&op->err, "its mount at '%s' has gone and cannot be staged again",
			    op->site->path);
		if (op_guard_waived(op)) {
			op->lane[LEVEL_STAGE] = NULL;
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
static void plan_ownership(struct op *op, struct site *site)
{
	const struct request *request = op->request;
	bool repeated = site_is_live(site, &op->before->view) || site->daemon_died;

	if (!repeated) {
		site->wish = request->wish;
		if (own_wish_is_empty(&site->wish))
			site->ownership = OWNERSHIP_SETTLED;
		else if (site->ownership == OWNERSHIP_SETTLED)
			site->ownership = OWNERSHIP_PENDING;
	}
	if (!repeated && request->withheld)
		log_info("volume '%s': %s not applied at '%s': %s", volume_label(op->volume),
			 own_wish_is_empty(&site->wish) ? "ownership is" : "the group is",
			 site->path, request->withheld);
	else if (repeated && site->ownership == OWNERSHIP_SETTLED &&
		 !own_wish_is_empty(&request->wish))
		log_info("volume '%s': ownership is not applied at '%s': it is already published",
			 volume_label(op->volume), site->path);
}

static int record_intent(struct op *op, struct site *site)
{
	bool own = drive_has_request(op, true), wanted = site->wanted;

	if (own && site->level == LEVEL_PUBLISH)
		plan_ownership(op, site);
	/* A repeat of what holds changes no state, whatever comes of it. */
	if (site->phase == PHASE_UP && site_sight(site, &op->before->view) != SIGHT_MISSING &&
	    op->before->view.kind != PATH_ABSENT)
		return 0;
	if (own && !site->established && (remember_request(op) < 0 || remember_secrets(op) < 0))
		return -1;
	if (site->phase == PHASE_DOWN && !site->established)
		site->inherited = op->before->view.count > 0;
	if (dirs_plan(op, site) < 0)
		return -1;
	site->phase = PHASE_RISING;
	site->wanted = true;
	if (checkpoint_save_volume(&op->node->ledger, op->volume, STORE_NEW_WORK, &op->err) == 0)
		return 0;
	site->phase = op->phase_before;
	site->wanted = wanted;
	return -1;
}

static void record_refusal(struct op *op, struct site *site)
{
	bool did_nothing = op->phase_before == PHASE_DOWN && reply_is_rejection(op->reply) &&
			   site->seen->view.count == 0;

	op_explain_reply(op, request_layouts[site->level].raise_method);
	/* The cancellation need not have stopped the plugin. */
	if (op->reply->code == GRPC_DEADLINE_EXCEEDED)
		site->overdue = op->unsettled = true;
	if (site->established)
		return;
	if (op->adopted_staging && op->lane[LEVEL_STAGE])
		site_give_up(op->lane[LEVEL_STAGE]);
	if (site->inherited || did_nothing)
		site_give_up(site);
	else if (!reply_is_uncertain(op->reply))
		site->wanted = false;
	checkpoint_note_volume(&op->node->ledger, op->volume, STORE_TEARDOWN);
}

/* Plugins have answered OK and left a workload on the node's own disk. */
static int check_mounted(struct op *op, const struct site *site)
{
	const struct mount_view *view = &site->seen->view;
	const struct site *staging = op->lane[LEVEL_STAGE];
	bool bare = view->kind == PATH_ABSENT || view->kind == PATH_EMPTY_DIR;
	bool expected = site->mount_count > 0 || (site->level == LEVEL_PUBLISH && bare && staging &&
						  staging->mount_count > 0);

	if (view->kind == PATH_ABSENT && !expected)
		log_warn("volume '%s': the plugin answered OK, but '%s' does not exist",
			 volume_label(op->volume), site->path);
	if (view->count > 0 || !expected)
		return 0;
	err_fill(&op->err, ERR_PENDING, 0, "the plugin answered OK, but nothing is mounted at '%s'",
		 site->path);
	return op_guard_waived(op) ? 0 : -1;
}

/* A plugin that mounts two layers in one call also takes both off in one. */
static unsigned layers_added(const struct mount_view *before, const struct mount_view *after)
{
	const struct mount_stack *old =
		after->count ? mount_view_find(before, after->stacks[0].below) : NULL;

	return after->count && !old ? after->stacks[0].layers : 1;
}

static int record_success(struct op *op, struct site *site)
{
	if (remember_request(op) < 0 || remember_secrets(op) < 0 || check_mounted(op, site) < 0)
		return -1;

	int changed = site_record_mounts(site, &site->seen->view, &op->err);
	if (changed < 0)
		return -1;
	if (site->phase != PHASE_UP) {
		log_info("volume '%s': %s at '%s'", volume_label(op->volume),
			 site->level == LEVEL_STAGE ? "staged" : "published", site->path);
		op->mended = op->mended || site->established;
		site->height = layers_added(&op->before->view, &site->seen->view);
		changed = 1;
	}
	site->phase = PHASE_UP;
	site->established = true;
	site->daemon_died = site->inherited = site->overdue = site->vanished = false;
	if (!changed && !op->volume->unsaved)
		return 0;
	return checkpoint_save_volume(&op->node->ledger, op->volume, STORE_NEW_WORK, &op->err);
}

/* Whether the call has put layers on a stack that served well enough. */
static bool find_excess(const struct op *op, const struct mount_stack *stack, struct job *job)
{
	const struct mount_stack *before = mount_view_find(&op->before->view, stack->below);

	if (before && stack->layers > before->layers && op->was_healthy)
		*job = (struct job){ .kind = JOB_PEEL_TO, .keep = before->layers };
	else if (stack->copies > 0)
		*job = (struct job){ .kind = JOB_PEEL_COPIES };
	else
		return false;
	return true;
}

static void succeeded(struct op *op)
{
	struct site *target = op->lane[LEVEL_PUBLISH];

	/* Some plugins mend their targets when they stage. */
	if (target && target != op->site && op->phase_before != PHASE_DOWN)
		look_again(target);
	(record_success(op, op->site) == 0 ? drive : fail_step)(op);
}

static void answered(struct op *op);

static void peeled(struct op *op)
{
	if (op->result->status != JOB_DONE)
		log_warn("volume '%s': %s", volume_label(op->volume), op->result->err.msg);
	answered(op);
}

static void seal(struct op *op)
{
	seal_target(op, op->site,
		    drive_has_request(op, true) ? &op->request->traits : &op->site->traits,
		    succeeded);
}

static void answered(struct op *op)
{
	struct site *site = op->site;
	struct job job;

	if (!look_at(op, site, LOOK_MOUNTS, answered))
		return;
	while (op->cursor < site->seen->view.count && op->reply->from_peer)
		if (find_excess(op, &site->seen->view.stacks[op->cursor++], &job)) {
			log_warn("volume '%s': the plugin stacked mounts at '%s'; peeling them",
				 volume_label(op->volume), site->path);
			unmount_stack(op, &job, op->cursor - 1, peeled);
			return;
		}
	/* Some FUSE mounts get their daemon only after the publish has been answered. */
	site->seen->probed = MOUNT_VIEW_MAX;

	bool ok = op->reply->code == GRPC_OK;
	if (!ok)
		record_refusal(op, site);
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
	op_call(op, request_layouts[op->site->level].raise_method,
		drive_has_request(op, true) ? op->metadata : NULL, answered);
}

void step_raise(struct op *op)
{
	struct site *site = op->site;
	struct sighting *seen = site->seen;

	if (seen->from_table && seen->view.count == 0) {
		op->err = seen->why;
		fail_step(op);
		return;
	}
	if (seen->view.kind == PATH_SYMLINK && site->phase == PHASE_DOWN && !site->established) {
		op_fail_with(op, ERR_INVALID, "'%s' is a symbolic link", site->path);
		return;
	}
	if (op->sole_site && site != op->sole_site) {
		op_fail_with(op, ERR_STATE, "its mount at '%s' has gone meanwhile", site->path);
		return;
	}
	op->phase_before = site->phase;
	op->was_healthy = site->phase == PHASE_UP && site_sight(site, &seen->view) == SIGHT_OK;
	free(op->before);
	op->before = seen;
	site->seen = NULL;
	if (compose_raise(op) < 0 || record_intent(op, site) < 0)
		fail_step(op);
	else
		dirs_make(op, site, send_request);
}
