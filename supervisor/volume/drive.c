#include "supervisor/volume/drive.h"

#include <string.h>

#include "nsutil/log.h"
#include "supervisor/checkpoint/checkpoint.h"
#include "supervisor/volume/look.h"
#include "supervisor/volume/scratch.h"
#include "supervisor/volume/steps.h"
#include "supervisor/volume/walk.h"

/* A step that is needed more often than this is being undone by somebody. */
enum {
	ATTEMPTS_MAX = MOUNT_VIEW_MAX + 1
};

bool drive_has_request(const struct op *op, bool rising)
{
	return op->request && op->site == op->requested && op->request->rising == rising;
}

static bool staging_must_fall(const struct op *op)
{
	const struct site *staging = op->lane[LEVEL_STAGE];

	return staging && (op->goal <= NODE_READY || staging->phase == PHASE_FALLING);
}

static bool look_at_lane(struct op *op)
{
	for (enum level level = LEVEL_STAGE; level < LEVEL_COUNT; level++) {
		/* Teardown must go on when the volume hangs, so it asks the volume nothing. */
		enum look_depth depth = (int)level < (int)op->goal ? LOOK_PROBE_FUSE : LOOK_MOUNTS;

		if (op->lane[level] && !look_at(op, op->lane[level], depth, drive))
			return false;
	}
	return !staging_must_fall(op) ||
	       look_at_targets(op, op->lane[LEVEL_STAGE], LOOK_MOUNTS, drive);
}

static struct lane describe_lane(const struct op *op)
{
	const struct managed *managed = op->volume->managed;
	bool target_alone = op->lane[LEVEL_PUBLISH] && op->goal < PUBLISHED;
	struct lane lane = { .live_targets = staging_must_fall(op) && !op->ignore_targets &&
					     first_live_target(op->lane[LEVEL_STAGE]) };

	if (managed && !op->metadata && !target_alone)
		lane.rungs[LEVEL_ATTACH] = (struct rung){
			.in_lane = true,
			.phase = managed->attachment,
			.plain = node_has_plugin(op->node) && !link_facts(op->node->link)->attach,
		};
	for (enum level level = LEVEL_STAGE; level < LEVEL_COUNT; level++) {
		const struct site *site = op->lane[level];

		if (site)
			lane.rungs[level] = (struct rung){
				.in_lane = true,
				.phase = site->phase,
				.sight = site_sight(site, &site->seen->view),
				.stacked = site_excess(site, &site->seen->view),
				.repeat = site == op->requested && op->metadata && !op->delivered,
			};
	}
	return lane;
}

static void mark_attachment(struct op *op, enum phase phase)
{
	op->volume->managed->attachment = phase;
	checkpoint_note_volume(&op->node->ledger, op->volume, STORE_TEARDOWN);
	drive(op);
}

static void wait_for_targets(struct op *op)
{
	err_fill(&op->err, ERR_PENDING, 0, "it is still published at '%s'",
		 first_live_target(op->lane[LEVEL_STAGE])->path);
	op->ignore_targets = op_guard_waived(op);
	(op->ignore_targets ? drive : op_fail)(op);
}

static void refuse_foreign(struct op *op)
{
	err_fill(&op->err, ERR_STATE, 0,
		 "another filesystem has taken the place of its mount at '%s'; unmount that",
		 op->lane[LEVEL_STAGE]->path);
	if (!op_guard_waived(op)) {
		op_fail(op);
		return;
	}
	op->lane[LEVEL_STAGE] = NULL;
	drive(op);
}

/* A target that has come down takes its scratch target with it. */
static void arrive(struct op *op)
{
	const struct site *target = op->lane[LEVEL_PUBLISH];
	struct site *scratch = target && op->goal < PUBLISHED ? scratch_of(target) : NULL;

	if (scratch)
		drive_to(op, NULL, scratch, VOL_READY, op->arrived);
	else
		op_later(op, 0, op->arrived);
}

static void take(struct op *op, struct step step)
{
	switch (step.action) {
	case ACTION_RAISE:
		(op->site ? step_raise : step_attach)(op);
		break;
	case ACTION_LOWER:
		(op->site ? step_lower : step_detach)(op);
		break;
	case ACTION_MARK_UP:
		mark_attachment(op, PHASE_UP);
		break;
	case ACTION_MARK_DOWN:
		mark_attachment(op, PHASE_DOWN);
		break;
	case ACTION_PEEL:
		step_peel(op);
		break;
	case ACTION_CLEAR_DEAD:
		step_clear_dead(op);
		break;
	case ACTION_WAIT_FOR_TARGETS:
		wait_for_targets(op);
		break;
	case ACTION_REFUSE_FOREIGN:
		refuse_foreign(op);
		break;
	case ACTION_DONE:
	case ACTION_COUNT:
		arrive(op);
		break;
	}
}

void drive(struct op *op)
{
	if (!look_at_lane(op))
		return;

	struct lane lane = describe_lane(op);
	struct step step = machine_next(&lane, op->goal);
	bool unmounts = step.action == ACTION_LOWER || step.action == ACTION_PEEL;

	op->site = op->lane[step.level];
	if (unmounts && op->site && !walk_stop(op, op->site, drive))
		return;
	if (step.action != ACTION_DONE && op->attempts[step.action][step.level]++ == ATTEMPTS_MAX)
		op_fail_with(op, ERR_PENDING, MOUNTS_KEEP_CHANGING);
	else
		take(op, step);
}

void drive_to(struct op *op, struct site *staging, struct site *target, enum volume_state goal,
	      op_fn *arrived)
{
	op->lane[LEVEL_STAGE] = staging;
	op->lane[LEVEL_PUBLISH] = target;
	op->goal = goal;
	op->arrived = arrived;
	memset(op->attempts, 0, sizeof op->attempts);
	drive(op);
}

static void settle_targets(struct op *op);

static void target_settled(struct op *op)
{
	if (op->failed)
		err_prepend(&op->err, "an unfinished call at '%s' cannot be undone",
			    op->lane[LEVEL_PUBLISH]->path);
	if (op->failed && !op_guard_waived(op)) {
		op->unstaged(op);
		return;
	}
	op->failed = false;
	site_give_up(op->lane[LEVEL_PUBLISH]);
	settle_targets(op);
}

static void settle_targets(struct op *op)
{
	struct site *staging = op->unstaging, *site;

	op->arrived = op->unstaged;
	if (!look_at_targets(op, staging, LOOK_MOUNTS, settle_targets))
		return;
	TAILQ_FOREACH(site, &op->volume->sites, entry) {
		/* While one is live the unstage is refused, and then changes nothing. */
		if (!site_is_target_of(site, staging) || !site_is_known(site) ||
		    first_live_target(staging))
			continue;
		if (site->phase == PHASE_RISING || site->phase == PHASE_FALLING ||
		    (site->stands_for && site->phase == PHASE_UP)) {
			drive_to(op, NULL, site, VOL_READY, target_settled);
			return;
		}
		/* Whoever unstages is done with it, and there is nothing to unmount. */
		site_give_up(site);
		op->volume->unsaved = true;
	}
	drive_to(op, staging, NULL, NODE_READY, op->unstaged);
}

void drive_unstage(struct op *op, struct site *staging, op_fn *arrived)
{
	op->unstaging = staging;
	op->unstaged = arrived;
	settle_targets(op);
}
