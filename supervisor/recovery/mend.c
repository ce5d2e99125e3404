#include "supervisor/recovery/mend.h"

#include <string.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"
#include "supervisor/checkpoint/checkpoint.h"
#include "supervisor/recovery/forget.h"
#include "supervisor/recovery/workloads.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/look.h"
#include "supervisor/volume/managed.h"
#include "supervisor/volume/seal.h"
#include "supervisor/volume/steps.h"
#include "supervisor/volume/walk.h"

struct mend {
	struct op op;
	const struct mend_terms *terms;
	struct event *impatience;
	bool paused;
	json_t *rows;

	struct site *site; /* of the step in hand */
	enum remedy remedy;
	bool forcing;

	bool acted, failed;
	struct err first_error;
};

static void pause_once(struct mend *mend)
{
	if (!mend->paused)
		mend->terms->paused(mend->terms->arg);
	mend->paused = true;
}

static bool row_is_for(json_t *row, const struct site *site)
{
	const char *path = json_string_value(json_object_get(row, "path"));

	return !site || (path && strcmp(path, site->path) == 0);
}

/* Gives the outcome in the operation to the site's planned row, or with NULL to all of them. */
static void mark_rows(struct mend *mend, const struct site *site)
{
	const struct op *op = &mend->op;
	json_t *row;
	size_t i;

	json_array_foreach(mend->rows, i, row)
		if (plan_has_result(row, "planned") && row_is_for(row, site))
			plan_set_result(row, op->failed ? "failed" : "done",
					op->failed ? op->err.msg : NULL);
}

static void conclude(struct mend *mend, const struct site *site)
{
	struct op *op = &mend->op;

	mark_rows(mend, site);
	if (op->failed) {
		log_warn("cannot recover volume '%s': %s", volume_label(op->volume), op->err.msg);
		if (!mend->failed)
			mend->first_error = op->err;
		mend->failed = true;
	}
	op->failed = false;
}

static void finish(struct op *op)
{
	struct mend *mend = (struct mend *)op;

	if (op->failed)
		conclude(mend, NULL);
	op->failed = mend->failed;
	op->err = mend->first_error;
	if (!mend->terms->dry_run)
		mark_rows(mend, NULL);
	op->only_looks = mend->terms->dry_run || (!mend->acted && !mend->failed);
	if (!op->only_looks)
		++*(mend->failed ? &op->node->recoveries_failed : &op->node->recoveries_done);
	op_end(op);
}

static void own_next(struct op *op)
{
	struct mend *mend = (struct mend *)op;
	struct site *site;

	TAILQ_FOREACH(site, &op->volume->sites, entry)
		if (!op->failed && site->phase == PHASE_UP && site->wanted &&
		    site->ownership != OWNERSHIP_SETTLED && site->planned <= REMEDY_LOWER) {
			mend->acted = true;
			pause_once(mend);
			walk_await(op, site, own_next);
			return;
		}
	finish(op);
}

static void see_to_workloads(struct op *op)
{
	const struct mend_terms *terms = ((struct mend *)op)->terms;

	if (op->failed)
		conclude((struct mend *)op, NULL);
	op->arrived = finish;
	workloads_visit(op, terms->heal_workloads, !terms->plan.only_dead, own_next);
}

static void take_next(struct op *op);
static void take(struct op *op);

static void taken(struct op *op)
{
	struct mend *mend = (struct mend *)op;
	struct site *site;

	op->sole_site = NULL;
	if (op->failed && mend->remedy == REMEDY_LOWER && op->forced && !mend->forcing &&
	    mend->site->phase == PHASE_FALLING) {
		log_warn("volume '%s': %s", volume_label(op->volume), op->err.msg);
		op->failed = false;
		mend->forcing = true;
		take(op);
		return;
	}
	/* Its targets would only try the same again. */
	TAILQ_FOREACH(site, &op->volume->sites, entry)
		if (op->failed && (site == mend->site || site_is_target_of(site, mend->site))) {
			site->planned = REMEDY_AWAIT_CALLER;
			mark_rows(mend, site);
		}
	if (op->failed || (mend->site->ownership == OWNERSHIP_SETTLED && !op->volume->managed))
		conclude(mend, mend->site);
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
static bool unmount_if_needed(struct mend *mend)
{
	struct op *op = &mend->op;
	struct site *site = op->site = mend->site;
	const struct mount_view *view = &site->seen->view;

	for (unsigned i = 0; i < view->count; i++) {
		if (mend->forcing) {
			log_warn("volume '%s': detaching '%s%s' by force", volume_label(op->volume),
				 site->path, view->stacks[i].below);
			walk_interrupt(op->volume);
			unmount_stack(op,
				      &(struct job){ .kind = JOB_DETACH_ALL,
						     .abort = site->ailment == SIGHT_HUNG },
				      i, unmounted);
			return true;
		}
		if (mend->remedy == REMEDY_PEEL && view->stacks[i].copies > 0) {
			unmount_stack(op, &(struct job){ .kind = JOB_PEEL_COPIES }, i, unmounted);
			return true;
		}
	}
	return false;
}

static void record(struct op *op)
{
	struct site *site = ((struct mend *)op)->site;

	if (((struct mend *)op)->remedy == REMEDY_RELEASE) {
		if (site->level == LEVEL_STAGE && site->mount_count > 0)
			node_note_unstaged(op->node, site);
		site_give_up(site);
	} else if (site_adopt(site, &site->seen->view, &op->err) < 0) {
		op_fail(op);
		return;
	}
	checkpoint_note_volume(&op->node->ledger, op->volume, STORE_TEARDOWN);
	op_later(op, 0, taken);
}

static void take(struct op *op)
{
	struct mend *mend = (struct mend *)op;
	struct site *site = mend->site;
	struct site *staging =
		volume_site(&op->node->ledger, op->volume, LEVEL_STAGE, site->staging_path);

	op->arrived = taken;
	if (!look_at(op, site, LOOK_MOUNTS, take) || unmount_if_needed(mend))
		return;
	op->sole_site = site;
	if (mend->remedy == REMEDY_ADOPT)
		seal_target(op, site, &site->traits, record);
	else if (mend->remedy == REMEDY_RELEASE)
		record(op);
	else if (!remedy_needs_plugin(mend->remedy) || op->volume->managed)
		op_later(op, 0, taken);
	else if (mend->remedy == REMEDY_LOWER && site->level == LEVEL_STAGE)
		drive_unstage(op, site, taken);
	else if (mend->remedy == REMEDY_LOWER)
		drive_to(op, NULL, site, VOL_READY, taken);
	else if (site->level == LEVEL_STAGE)
		drive_to(op, site, NULL, VOL_READY, taken);
	else
		drive_to(op, staging, site, PUBLISHED, taken);
}

/* Targets come down before their staging path, and go up after it. */
static struct site *next_site(const struct mend *mend)
{
	struct site *site, *first = NULL;

	TAILQ_FOREACH(site, &mend->op.volume->sites, entry) {
		if (!plan_is_possible(site, mend->terms->plan))
			continue;
		if (site->level == LEVEL_PUBLISH &&
		    (site->planned == REMEDY_LOWER || site->planned == REMEDY_RELEASE))
			return site;
		if (!first)
			first = site;
	}
	return first;
}

static void take_next(struct op *op)
{
	struct mend *mend = (struct mend *)op;
	struct site *site = mend->site = next_site(mend);

	if (site) {
		mend->remedy = site->planned;
		mend->acted = true;
		/* A plugin is not asked to unmount what hangs. */
		mend->forcing =
			mend->remedy == REMEDY_REPLACE ||
			(mend->remedy == REMEDY_LOWER && op->forced && site->ailment != SIGHT_OK);
		site->overdue = false;
		site->planned = REMEDY_NONE;
		op->cursor = 0;
		take(op);
	} else if (op->volume->managed && mend->terms->plan.with_plugin && !mend->failed) {
		mend->acted = mend->acted || managed_pending_call(op->volume);
		managed_converge(op, see_to_workloads);
	} else {
		see_to_workloads(op);
	}
}

static void forget(struct mend *mend)
{
	struct op *op = &mend->op;

	json_array_append_new(mend->rows, plan_volume_row(op->volume, "forget", "planned", NULL));
	(mend->terms->dry_run ? finish : forget_volume)(op);
}

static void begin(struct op *op)
{
	struct mend *mend = (struct mend *)op;
	const struct mend_terms *terms = mend->terms;
	struct site *site;

	op->arrived = finish;
	if (mend->impatience)
		event_del(mend->impatience);
	if (!volume_is_known(op->volume)) {
		finish(op);
		return;
	}
	if (terms->forget) {
		forget(mend);
		return;
	}
	TAILQ_FOREACH(site, &op->volume->sites, entry)
		if (!look_at(op, site,
			     terms->fuse_only && site->ailment == SIGHT_OK ? LOOK_PROBE_FUSE
									   : LOOK_PROBE_ALL,
			     begin))
			return;
	plan_volume(op, terms->plan);
	/* A heal is for a node that was working a moment ago, and backs off by itself. */
	if (!terms->dry_run && !terms->plan.only_dead && plan_needs_network(op, terms->plan) &&
	    !network_is_ready(terms->network)) {
		pause_once(mend);
		op_park(op, begin);
		return;
	}
	plan_add_rows(mend->rows, op->volume, terms->plan, !terms->dry_run);
	(terms->dry_run ? finish : take_next)(op);
}

static void on_impatience(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct mend *mend = arg;

	json_array_append_new(mend->rows, plan_volume_row(mend->op.volume, "wait", "waiting",
							  "a call for it is still in progress"));
	op_withdraw(&mend->op);
}

static void mend_free(struct mend *mend)
{
	if (mend->impatience)
		event_free(mend->impatience);
	json_decref(mend->rows);
	free(mend);
}

static void ended(struct op *op)
{
	struct mend *mend = (struct mend *)op;

	pause_once(mend);
	mend->terms->done(mend->terms->arg, mend->rows, op->failed);
	mend_free(mend);
}

int mend_start(struct node *node, struct volume *volume, const struct mend_terms *terms,
	       struct err *e)
{
	struct timeval patience = clock_timeval(node->settings->worker_timeout_ms);
	struct mend *mend = calloc(1, sizeof *mend);

	if (!mend)
		return err_nomem(e);
	mend->op.node = node;
	mend->op.volume = volume;
	mend->op.secrets = terms->secrets;
	mend->op.secrets_win = terms->plan.named;
	mend->op.only_looks = terms->dry_run;
	mend->op.forced = terms->plan.forced;
	mend->terms = terms;
	mend->rows = json_array();
	if (terms->impatient && !TAILQ_EMPTY(&volume->queue) &&
	    (mend->impatience = evtimer_new(node->base, on_impatience, mend)))
		event_add(mend->impatience, &patience);
	if (!mend->rows)
		(void)err_nomem(e);
	else if (op_submit(&mend->op, begin, ended, e) == 0)
		return 0;
	mend_free(mend);
	return -1;
}
