#include "supervisor/recovery/recover_volume.h"

#include <string.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"
#include "supervisor/recovery/forget.h"
#include "supervisor/recovery/workloads.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/managed.h"
#include "supervisor/volume/read_only.h"
#include "supervisor/volume/steps.h"
#include "supervisor/volume/walk.h"

struct volume_recovery {
	struct op op;
	const struct recovery_terms *terms;
	struct event *impatience;
	bool paused;
	json_t *rows;

	struct volume_path *vpath; /* of the step in hand */
	enum recovery_action remedy;
	bool forcing;

	bool acted, failed;
	struct err first_error;
};

static void pause_once(struct volume_recovery *job)
{
	if (!job->paused)
		job->terms->paused(job->terms->arg);
	job->paused = true;
}

static bool row_is_for(json_t *row, const struct volume_path *vpath)
{
	const char *path = json_string_value(json_object_get(row, "path"));

	return !vpath || (path && strcmp(path, vpath->path) == 0);
}

/* Gives the outcome in the operation to the path's planned row, or with NULL to all of them. */
static void mark_rows(struct volume_recovery *job, const struct volume_path *vpath)
{
	const struct op *op = &job->op;
	json_t *row;
	size_t i;

	json_array_foreach(job->rows, i, row)
		if (plan_has_result(row, "planned") && row_is_for(row, vpath))
			plan_set_result(row, op->failed ? "failed" : "done",
					op->failed ? op->err.msg : NULL);
}

static void conclude(struct volume_recovery *job, const struct volume_path *vpath)
{
	struct op *op = &job->op;

	mark_rows(job, vpath);
	if (op->failed) {
		log_warn("cannot recover volume '%s': %s", volume_label(op->volume), op->err.msg);
		if (!job->failed)
			job->first_error = op->err;
		job->failed = true;
	}
	op->failed = false;
}

static void finish(struct op *op)
{
	struct volume_recovery *job = (struct volume_recovery *)op;

	if (op->failed)
		conclude(job, NULL);
	op->failed = job->failed;
	op->err = job->first_error;
	if (!job->terms->dry_run)
		mark_rows(job, NULL);
	op->only_looks = job->terms->dry_run || (!job->acted && !job->failed);
	if (!op->only_looks)
		++*(job->failed ? &op->node->recoveries_failed : &op->node->recoveries_done);
	op_end(op);
}

static void own_next(struct op *op)
{
	struct volume_recovery *job = (struct volume_recovery *)op;
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (!op->failed && vpath->phase == PHASE_UP && vpath->wanted &&
		    vpath->ownership != OWNERSHIP_SETTLED && vpath->planned <= RECOVERY_TEARDOWN) {
			job->acted = true;
			pause_once(job);
			walk_await(op, vpath, own_next);
			return;
		}
	finish(op);
}

static void see_to_workloads(struct op *op)
{
	const struct recovery_terms *terms = ((struct volume_recovery *)op)->terms;

	if (op->failed)
		conclude((struct volume_recovery *)op, NULL);
	op->arrived = finish;
	workloads_visit(op, terms->heal_workloads, !terms->plan.only_dead, own_next);
}

static void take_next(struct op *op);
static void take(struct op *op);

static void taken(struct op *op)
{
	struct volume_recovery *job = (struct volume_recovery *)op;
	struct volume_path *vpath;

	op->sole_vpath = NULL;
	if (op->failed && job->remedy == RECOVERY_TEARDOWN && op->forced && !job->forcing &&
	    job->vpath->phase == PHASE_TEARDOWN) {
		log_warn("volume '%s': %s", volume_label(op->volume), op->err.msg);
		op->failed = false;
		job->forcing = true;
		take(op);
		return;
	}
	/* Its targets would only try the same again. */
	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (op->failed && (vpath == job->vpath || vpath_is_target_of(vpath, job->vpath))) {
			vpath->planned = RECOVERY_AWAIT_CALLER;
			mark_rows(job, vpath);
		}
	if (op->failed || (job->vpath->ownership == OWNERSHIP_SETTLED && !op->volume->managed))
		conclude(job, job->vpath);
	take_next(op);
}

static void unmounted(struct op *op)
{
	if (op->result->status == JOB_DONE && ++op->cursor <= MOUNT_VIEW_MAX) {
		take(op);
		return;
	}
	op->err = op->result->err;
	if (op->result->status == JOB_DONE)
		err_fill(&op->err, ERR_PENDING, 0, MOUNTS_KEEP_CHANGING);
	op_fail(op);
}

/* Returns true if it has taken control. */
static bool unmount_if_needed(struct volume_recovery *job)
{
	struct op *op = &job->op;
	struct volume_path *vpath = op->vpath = job->vpath;
	const struct mount_view *view = &vpath->seen->view;

	for (unsigned i = 0; i < view->count; i++) {
		if (job->forcing) {
			log_warn("volume '%s': detaching '%s%s' by force", volume_label(op->volume),
				 vpath->path, view->stacks[i].below);
			walk_interrupt(op->volume);
			unmount_stack(op,
				      &(struct job){ .kind = JOB_DETACH_ALL,
						     .abort = vpath->probe_result == MOUNT_HUNG },
				      i, unmounted);
			return true;
		}
		if (job->remedy == RECOVERY_UNSTACK && view->stacks[i].copies > 0) {
			unmount_stack(op, &(struct job){ .kind = JOB_UNSTACK_COPIES }, i,
				      unmounted);
			return true;
		}
	}
	return false;
}

static void record(struct op *op)
{
	struct volume_path *vpath = ((struct volume_recovery *)op)->vpath;

	if (((struct volume_recovery *)op)->remedy == RECOVERY_RELEASE) {
		if (vpath->level == LEVEL_STAGE && vpath->mount_count > 0)
			node_note_unstaged(op->node, vpath);
		vpath_give_up(vpath);
	} else if (vpath_adopt(vpath, &vpath->seen->view, &op->err) < 0) {
		op_fail(op);
		return;
	}
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	op_later(op, 0, taken);
}

static void take(struct op *op)
{
	struct volume_recovery *job = (struct volume_recovery *)op;
	struct volume_path *vpath = job->vpath;
	struct volume_path *staging =
		volume_find_path(&op->node->volumes, op->volume, LEVEL_STAGE, vpath->staging_path);

	op->arrived = taken;
	if (!look_at(op, vpath, LOOK_MOUNTS, take) || unmount_if_needed(job))
		return;
	op->sole_vpath = vpath;
	if (job->remedy == RECOVERY_ADOPT)
		make_target_read_only(op, vpath, &vpath->traits, record);
	else if (job->remedy == RECOVERY_RELEASE)
		record(op);
	else if (!recovery_action_needs_plugin(job->remedy) || op->volume->managed)
		op_later(op, 0, taken);
	else if (job->remedy == RECOVERY_TEARDOWN && vpath->level == LEVEL_STAGE)
		drive_unstage(op, vpath, taken);
	else if (job->remedy == RECOVERY_TEARDOWN)
		drive_to(op, NULL, vpath, VOL_READY, taken);
	else if (vpath->level == LEVEL_STAGE)
		drive_to(op, vpath, NULL, VOL_READY, taken);
	else
		drive_to(op, staging, vpath, PUBLISHED, taken);
}

/* Targets come down before their staging path, and go up after it. */
static struct volume_path *next_vpath(const struct volume_recovery *job)
{
	struct volume_path *vpath, *first = NULL;

	TAILQ_FOREACH(vpath, &job->op.volume->paths, entry) {
		if (!plan_is_possible(vpath, job->terms->plan))
			continue;
		if (vpath->level == LEVEL_PUBLISH &&
		    (vpath->planned == RECOVERY_TEARDOWN || vpath->planned == RECOVERY_RELEASE))
			return vpath;
		if (!first)
			first = vpath;
	}
	return first;
}

static void take_next(struct op *op)
{
	struct volume_recovery *job = (struct volume_recovery *)op;
	struct volume_path *vpath = job->vpath = next_vpath(job);

	if (vpath) {
		job->remedy = vpath->planned;
		job->acted = true;
		/* A plugin is not asked to unmount what hangs. */
		job->forcing = job->remedy == RECOVERY_REPLACE ||
			       (job->remedy == RECOVERY_TEARDOWN && op->forced &&
				vpath->probe_result != MOUNT_OK);
		vpath->overdue = false;
		vpath->planned = RECOVERY_NONE;
		op->cursor = 0;
		take(op);
	} else if (op->volume->managed && job->terms->plan.with_plugin && !job->failed) {
		job->acted = job->acted || managed_pending_call(op->volume);
		managed_converge(op, see_to_workloads);
	} else {
		see_to_workloads(op);
	}
}

static void forget(struct volume_recovery *job)
{
	struct op *op = &job->op;

	json_array_append_new(job->rows, plan_volume_row(op->volume, "forget", "planned", NULL));
	(job->terms->dry_run ? finish : forget_volume)(op);
}

static void begin(struct op *op)
{
	struct volume_recovery *job = (struct volume_recovery *)op;
	const struct recovery_terms *terms = job->terms;
	struct volume_path *vpath;

	op->arrived = finish;
	if (job->impatience)
		event_del(job->impatience);
	if (!volume_is_known(op->volume)) {
		finish(op);
		return;
	}
	if (terms->forget) {
		forget(job);
		return;
	}
	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (!look_at(op, vpath,
			     terms->fuse_only && vpath->probe_result == MOUNT_OK ? LOOK_PROBE_FUSE
										 : LOOK_PROBE_ALL,
			     begin))
			return;
	plan_volume(op, terms->plan);
	/* A heal is for a node that was working a moment ago, and backs off by itself. */
	if (!terms->dry_run && !terms->plan.only_dead && plan_needs_network(op, terms->plan) &&
	    !network_is_ready(terms->network)) {
		pause_once(job);
		op_park(op, begin);
		return;
	}
	plan_add_rows(job->rows, op->volume, terms->plan, !terms->dry_run);
	(terms->dry_run ? finish : take_next)(op);
}

static void on_impatience(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct volume_recovery *job = arg;

	json_array_append_new(job->rows, plan_volume_row(job->op.volume, "wait", "waiting",
							 "a call for it is still in progress"));
	op_withdraw(&job->op);
}

static void volume_recovery_free(struct volume_recovery *job)
{
	if (job->impatience)
		event_free(job->impatience);
	json_decref(job->rows);
	free(job);
}

static void ended(struct op *op)
{
	struct volume_recovery *job = (struct volume_recovery *)op;

	pause_once(job);
	job->terms->done(job->terms->arg, job->rows, op->failed);
	volume_recovery_free(job);
}

int recover_volume(struct node *node, struct volume *volume, const struct recovery_terms *terms,
		   struct err *e)
{
	struct timeval patience = clock_timeval(node->settings->worker_timeout_ms);
	struct volume_recovery *job = calloc(1, sizeof *job);

	if (!job)
		return err_nomem(e);
	job->op.node = node;
	job->op.volume = volume;
	job->op.secrets = terms->secrets;
	job->op.secrets_win = terms->plan.named;
	job->op.only_looks = terms->dry_run;
	job->op.forced = terms->plan.forced;
	job->terms = terms;
	job->rows = json_array();
	if (terms->impatient && !TAILQ_EMPTY(&volume->queue) &&
	    (job->impatience = evtimer_new(node->base, on_impatience, job)))
		event_add(job->impatience, &patience);
	if (!job->rows)
		(void)err_nomem(e);
	else if (op_submit(&job->op, begin, ended, e) == 0)
		return 0;
	volume_recovery_free(job);
	return -1;
}
