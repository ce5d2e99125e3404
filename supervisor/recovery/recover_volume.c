#include "supervisor/recovery/recover_volume.h"

#include <stdio.h>

#include "nsutil/log.h"
#include "proto/grpc/events.h"
#include "supervisor/recovery/recover_path.h"
#include "supervisor/recovery/workloads.h"
#include "supervisor/volume/call.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/managed/containers.h"
#include "supervisor/volume/managed/managed.h"
#include "supervisor/volume/secrets/choose.h"
#include "supervisor/volume/walk.h"

struct volume_recovery {
	struct op op;
	struct recovery_terms terms;
	struct event *busy_timer;
	struct recovery_rows rows;

	struct volume_path *vpath; /* whose action is under way */
	unsigned parks_at_plan;
	bool converging;
	bool acted;
	struct err first_error; /* once op.failed is set */
};

static void pause_once(struct volume_recovery *r)
{
	if (r->terms.paused)
		r->terms.paused(r->terms.arg);
	r->terms.paused = NULL;
}

static int forget_if_asked(struct op *op)
{
	struct volume_recovery *r = (struct volume_recovery *)op;

	if (r->busy_timer)
		event_del(r->busy_timer);
	if (!volume_is_known(op->volume))
		return STEP_DONE;
	if (!r->terms.forget)
		return STEP_NEXT;
	rows_add(&r->rows, op->volume, NULL, "forget", ROW_PLANNED, NULL);
	return r->terms.dry_run ? STEP_DONE : then(forget_volume(op), STEP_DONE);
}

static int abort_calls_if_forced(struct op *op)
{
	if (!op->forced || op->only_inspects || op->volume->calls == 0)
		return STEP_NEXT;
	calls_abort(op->volume);
	op->call.follows_abort = true;
	return then(op_park(op), STEP_AGAIN);
}

static int inspect_paths(struct op *op)
{
	bool fuse_only = ((struct volume_recovery *)op)->terms.fuse_only;

	return inspect_many(op, NULL, fuse_only ? INSPECT_PROBE_SUSPECTS : INSPECT_PROBE_ALL);
}

static int plan(struct op *op)
{
	struct volume_recovery *r = (struct volume_recovery *)op;
	const struct recovery_terms *terms = &r->terms;

	plan_volume(op, terms->plan);
	r->parks_at_plan = op->parks;
	/* A heal is for a node that was working a moment ago, and backs off by itself. */
	if (!terms->dry_run && !terms->plan.only_dead && plan_needs_network(op, terms->plan) &&
	    !network_is_ready(terms->network)) {
		pause_once(r);
		return then(op_park(op), STEP_RESTART);
	}
	rows_add_plan(&r->rows, op, terms->plan, !terms->dry_run);
	return terms->dry_run ? STEP_DONE : STEP_NEXT;
}

/* Targets come down before their staging path, and go up after it. */
static struct volume_path *next_path(const struct volume_recovery *r)
{
	struct volume_path *vpath, *first = NULL;

	TAILQ_FOREACH(vpath, &r->op.volume->paths, entry) {
		if (!plan_is_possible(vpath, r->terms.plan))
			continue;
		if (vpath->kind != VPATH_STAGING && (vpath->work.planned == RECOVERY_TEARDOWN ||
						     vpath->work.planned == RECOVERY_RELEASE))
			return vpath;
		if (!first)
			first = vpath;
	}
	return first;
}

/* Other operations have had the volume during a slow call, and may have changed it, or planned on
 * other terms. Only what was planned at first and is still right is done. */
static int plan_again(struct op *op)
{
	struct volume_recovery *r = (struct volume_recovery *)op;
	struct volume_path *vpath;

	plan_volume(op, r->terms.plan);
	r->parks_at_plan = op->parks;
	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (vpath->work.planned != RECOVERY_NONE && !rows_plan_for(&r->rows, vpath))
			vpath->work.planned = RECOVERY_AWAIT_CALLER;
	return STEP_NEXT;
}

static const struct sequence planning_again = { .steps = { inspect_paths, plan_again } };

static int recover_paths(struct op *op)
{
	struct volume_recovery *r = (struct volume_recovery *)op;

	if (r->vpath && r->vpath->record.ownership == OWNERSHIP_SETTLED && !op->volume->managed)
		rows_set_outcome(&r->rows, r->vpath, NULL);
	r->vpath = NULL;
	if (op->parks != r->parks_at_plan)
		return then(op_push(op, &planning_again, NULL, 0), STEP_AGAIN);
	r->vpath = next_path(r);
	if (!r->vpath)
		return STEP_NEXT;
	r->acted = true;
	return then(recover_path(op, r->vpath), STEP_AGAIN);
}

static int converge_if_managed(struct op *op)
{
	struct volume_recovery *r = (struct volume_recovery *)op;

	if (!op->volume->managed || !r->terms.plan.with_plugin || op->failed ||
	    op->volume->calls > 0 || containers_await_mount(&op->node->volumes, op->volume))
		return STEP_NEXT;
	r->acted = r->acted || volume_pending_call(op->volume);
	r->converging = true;
	return managed_converge(op, "");
}

/* As recover_path() does for the paths of other volumes. */
static int check_repairs(struct op *op)
{
	struct volume_recovery *r = (struct volume_recovery *)op;
	struct volume_path *vpath;

	r->converging = true;
	TAILQ_FOREACH(vpath, &op->volume->paths, entry) {
		if (!r->acted || op->failed || vpath->kind == VPATH_SCRATCH ||
		    !op->volume->managed || !rows_plan_for(&r->rows, vpath) || !vpath->state.wanted)
			continue;

		int next = probe_and_require_working(op, vpath);
		if (next != STEP_NEXT)
			return next;
	}
	return STEP_NEXT;
}

static int heal_workloads(struct op *op)
{
	struct volume_recovery *r = (struct volume_recovery *)op;

	r->converging = false;
	return workloads_search(op, r->terms.heal_workloads, !r->terms.plan.only_dead);
}

/* For whoever asked. A heal of nssup's own is counted by its rows for paths. */
static int report_workloads(struct op *op)
{
	struct volume_recovery *r = (struct volume_recovery *)op;
	char mounts[48];

	snprintf(mounts, sizeof mounts, "mounts in workloads: %u", op->healed_workloads);
	if (op->healed_workloads > 0 && !r->terms.plan.only_dead)
		rows_add(&r->rows, op->volume, NULL, "heal", ROW_DONE, mounts);
	return STEP_NEXT;
}

static int finish_ownership(struct op *op)
{
	struct volume_recovery *r = (struct volume_recovery *)op;
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (vpath->state.phase == PHASE_UP && vpath->state.wanted &&
		    vpath->record.ownership != OWNERSHIP_SETTLED &&
		    vpath->work.planned <= RECOVERY_TEARDOWN) {
			r->acted = true;
			pause_once(r);
			return then(walk_await(op, vpath), STEP_AGAIN);
		}
	return STEP_NEXT;
}

/* One path's failure holds up no other, and workloads are healed whatever became of the calls. */
static int note_failure(struct op *op)
{
	struct volume_recovery *r = (struct volume_recovery *)op;
	struct volume_path *failed = r->vpath, *vpath;

	log_warn("cannot recover volume '%s': %s", volume_label(op->volume), op->err.msg);
	if (!op->failed)
		r->first_error = op->err;
	op->failed = true;
	rows_set_outcome(&r->rows, failed, &op->err);
	if (!failed)
		return r->converging ? STEP_NEXT : STEP_DONE;
	/* Its targets would only try the same again. */
	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (vpath == failed || vpath_is_target_of(vpath, failed)) {
			vpath->work.planned = RECOVERY_AWAIT_CALLER;
			rows_set_outcome(&r->rows, vpath, &op->err);
		}
	r->vpath = NULL;
	return STEP_AGAIN;
}

static const struct sequence recovery_steps = {
	.steps = {
		forget_if_asked,
		secrets_compare_file,
		abort_calls_if_forced,
		inspect_paths,
		plan,
		recover_paths,
		converge_if_managed,
		check_repairs,
		heal_workloads,
		report_workloads,
		finish_ownership,
	},
	.on_failure = note_failure,
};

static int recover(struct op *op)
{
	return op_push(op, &recovery_steps, NULL, 0);
}

static int sum_up(struct op *op)
{
	struct volume_recovery *r = (struct volume_recovery *)op;

	op->err = r->first_error;
	if (r->terms.dry_run)
		return STEP_NEXT;
	rows_set_outcome(&r->rows, NULL, op->failed ? &op->err : NULL);
	op->only_inspects = !r->acted && !op->failed;
	if (op->failed)
		op->node->recoveries_failed++;
	else if (r->acted)
		op->node->recoveries_done++;
	return STEP_NEXT;
}

static void on_still_busy(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct volume_recovery *r = arg;

	rows_add(&r->rows, r->op.volume, NULL, "wait", ROW_WAITING,
		 "a call for it is still in progress");
	op_withdraw(&r->op);
}

static void volume_recovery_free(struct volume_recovery *r)
{
	event_release(&r->busy_timer);
	rows_clear(&r->rows);
	free(r);
}

static void ended(struct op *op)
{
	struct volume_recovery *r = (struct volume_recovery *)op;

	pause_once(r);
	r->terms.done(r->terms.arg, op->volume, &r->rows, op->failed);
	volume_recovery_free(r);
}

int recover_volume(struct node *node, struct volume *volume, const struct recovery_terms *terms,
		   struct err *e)
{
	static const struct sequence whole = { .steps = { recover, sum_up } };
	struct volume_recovery *r = calloc(1, sizeof *r);

	if (!r)
		return err_nomem(e);
	r->op = (struct op){ .node = node,
			     .volume = volume,
			     .secrets = terms->secrets,
			     .secrets_win = terms->plan.named,
			     .only_inspects = terms->dry_run,
			     .background = terms->background,
			     .forced = terms->plan.forced };
	r->terms = *terms;
	/* A controller's call keeps its volume, so it would never come to abort_calls_if_forced().
	 */
	if (terms->plan.forced && !terms->dry_run && volume->calls > 0) {
		calls_abort(volume);
		r->op.call.follows_abort = true;
	}
	TAILQ_INIT(&r->rows);
	if (terms->skip_busy && !TAILQ_EMPTY(&volume->queue) &&
	    (r->busy_timer = evtimer_new(node->base, on_still_busy, r)))
		timer_start(r->busy_timer, node->settings->worker_timeout_ms);
	if (op_submit(&r->op, &whole, ended, e) == 0)
		return 0;
	volume_recovery_free(r);
	return -1;
}
