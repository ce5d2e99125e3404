#include "supervisor/volume/drive.h"

#include <string.h>

#include "nsutil/log.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/scratch.h"
#include "supervisor/volume/steps.h"
#include "supervisor/volume/walk.h"

/* A step that is needed more often than this is being undone by somebody. */
enum {
	ATTEMPTS_MAX = MOUNT_VIEW_MAX + 1
};

bool drive_has_request(const struct op *op, bool is_setup)
{
	return op->request && op->vpath == op->requested && op->request->is_setup == is_setup;
}

static bool staging_must_fall(const struct op *op)
{
	const struct volume_path *staging = op->chain[LEVEL_STAGE];

	return staging && (op->goal <= NODE_READY || staging->phase == PHASE_TEARDOWN);
}

static bool look_at_chain(struct op *op)
{
	for (enum level level = LEVEL_STAGE; level < LEVEL_COUNT; level++) {
		/* Teardown must go on when the volume hangs, so it asks the volume nothing. */
		enum look_depth depth = (int)level < (int)op->goal ? LOOK_PROBE_FUSE : LOOK_MOUNTS;

		if (op->chain[level] && !look_at(op, op->chain[level], depth, drive))
			return false;
	}
	return !staging_must_fall(op) ||
	       look_at_targets(op, op->chain[LEVEL_STAGE], LOOK_MOUNTS, drive);
}

static struct path_chain describe_chain(const struct op *op)
{
	const struct managed *managed = op->volume->managed;
	bool target_alone = op->chain[LEVEL_PUBLISH] && op->goal < PUBLISHED;
	struct path_chain chain = { .live_targets = staging_must_fall(op) && !op->ignore_targets &&
						    first_live_target(op->chain[LEVEL_STAGE]) };

	if (managed && !op->metadata && !target_alone)
		chain.levels[LEVEL_ATTACH] = (struct level_state){
			.in_chain = true,
			.phase = managed->attachment,
			.plain = node_has_plugin(op->node) && !link_facts(op->node->link)->attach,
		};
	for (enum level level = LEVEL_STAGE; level < LEVEL_COUNT; level++) {
		const struct volume_path *vpath = op->chain[level];

		if (vpath)
			chain.levels[level] = (struct level_state){
				.in_chain = true,
				.phase = vpath->phase,
				.health = vpath_health(vpath, &vpath->seen->view),
				.stacked = vpath_excess(vpath, &vpath->seen->view),
				.repeat = vpath == op->requested && op->metadata && !op->delivered,
			};
	}
	return chain;
}

static void mark_attachment(struct op *op, enum phase phase)
{
	op->volume->managed->attachment = phase;
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	drive(op);
}

static void wait_for_targets(struct op *op)
{
	err_fill(&op->err, ERR_PENDING, 0, "it is still published at '%s'",
		 first_live_target(op->chain[LEVEL_STAGE])->path);
	op->ignore_targets = op_guard_waived(op);
	(op->ignore_targets ? drive : op_fail)(op);
}

static void refuse_foreign(struct op *op)
{
	err_fill(&op->err, ERR_STATE, 0,
		 "another filesystem has taken the place of its mount at '%s'; unmount that",
		 op->chain[LEVEL_STAGE]->path);
	if (!op_guard_waived(op)) {
		op_fail(op);
		return;
	}
	op->chain[LEVEL_STAGE] = NULL;
	drive(op);
}

/* A target that has come down takes its scratch target with it. */
static void arrive(struct op *op)
{
	const struct volume_path *target = op->chain[LEVEL_PUBLISH];
	struct volume_path *scratch = target && op->goal < PUBLISHED ? scratch_of(target) : NULL;

	if (scratch)
		drive_to(op, NULL, scratch, VOL_READY, op->arrived);
	else
		op_later(op, 0, op->arrived);
}

static void take(struct op *op, struct step step)
{
	switch (step.action) {
	case ACTION_SETUP:
		(op->vpath ? step_setup : step_attach)(op);
		break;
	case ACTION_TEARDOWN:
		(op->vpath ? step_teardown : step_detach)(op);
		break;
	case ACTION_MARK_UP:
		mark_attachment(op, PHASE_UP);
		break;
	case ACTION_MARK_DOWN:
		mark_attachment(op, PHASE_DOWN);
		break;
	case ACTION_UNSTACK:
		step_unstack(op);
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
	if (!look_at_chain(op))
		return;

	struct path_chain chain = describe_chain(op);
	struct step step = machine_next(&chain, op->goal);
	bool unmounts = step.action == ACTION_TEARDOWN || step.action == ACTION_UNSTACK;

	op->vpath = op->chain[step.level];
	if (unmounts && op->vpath && !walk_stop(op, op->vpath, drive))
		return;
	if (step.action != ACTION_DONE && op->attempts[step.action][step.level]++ == ATTEMPTS_MAX)
		op_fail_with(op, ERR_PENDING, MOUNTS_KEEP_CHANGING);
	else
		take(op, step);
}

void drive_to(struct op *op, struct volume_path *staging, struct volume_path *target,
	      enum volume_state goal, op_fn *arrived)
{
	op->chain[LEVEL_STAGE] = staging;
	op->chain[LEVEL_PUBLISH] = target;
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
			    op->chain[LEVEL_PUBLISH]->path);
	if (op->failed && !op_guard_waived(op)) {
		op->unstaged(op);
		return;
	}
	op->failed = false;
	vpath_give_up(op->chain[LEVEL_PUBLISH]);
	settle_targets(op);
}

static void settle_targets(struct op *op)
{
	struct volume_path *staging = op->unstaging, *vpath;

	op->arrived = op->unstaged;
	if (!look_at_targets(op, staging, LOOK_MOUNTS, settle_targets))
		return;
	TAILQ_FOREACH(vpath, &op->volume->paths, entry) {
		/* While one is live the unstage is refused, and then changes nothing. */
		if (!vpath_is_target_of(vpath, staging) || !vpath_is_known(vpath) ||
		    first_live_target(staging))
			continue;
		if (vpath->phase == PHASE_SETUP || vpath->phase == PHASE_TEARDOWN ||
		    (vpath->stands_for && vpath->phase == PHASE_UP)) {
			drive_to(op, NULL, vpath, VOL_READY, target_settled);
			return;
		}
		/* Whoever unstages is done with it, and there is nothing to unmount. */
		vpath_give_up(vpath);
		op->volume->unsaved = true;
	}
	drive_to(op, staging, NULL, NODE_READY, op->unstaged);
}

void drive_unstage(struct op *op, struct volume_path *staging, op_fn *arrived)
{
	op->unstaging = staging;
	op->unstaged = arrived;
	settle_targets(op);
}
