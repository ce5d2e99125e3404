#include "supervisor/volume/drive.h"

#include "nsutil/log.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/call.h"
#include "supervisor/volume/compose.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/keeper.h"
#include "supervisor/volume/managed/managed.h"
#include "supervisor/volume/scratch.h"
#include "supervisor/volume/steps.h"
#include "supervisor/volume/walk.h"

/* A step that is needed more often than this is being undone by somebody. */
enum {
	ATTEMPTS_MAX = MOUNT_VIEW_MAX + 1
};

static struct volume_path *path_at(const struct drive *s, enum level level)
{
	return level == LEVEL_ATTACH ? NULL : level == LEVEL_STAGE ? s->staging : s->target;
}

static bool must_unstage(const struct drive *s)
{
	return s->staging && (s->goal <= NODE_READY || s->staging->state.phase == PHASE_TEARDOWN);
}

/* Teardown must go on when the volume hangs, so only a path that is to be up is probed. */
static int inspect_staging(struct op *op)
{
	struct drive *s = op_state(op);

	s->step.action = ACTION_DONE;
	if (s->halted)
		return STEP_DONE;
	return inspect(op, s->staging, s->goal >= VOL_READY ? INSPECT_PROBE_ALL : INSPECT_MOUNTS);
}

static int inspect_target(struct op *op)
{
	struct drive *s = op_state(op);

	return inspect(op, s->target, s->goal == PUBLISHED ? INSPECT_PROBE_ALL : INSPECT_MOUNTS);
}

static int inspect_other_targets(struct op *op)
{
	struct drive *s = op_state(op);

	return must_unstage(s) ? inspect_many(op, s->staging, INSPECT_MOUNTS) : STEP_NEXT;
}

static struct path_chain describe_chain(const struct op *op, const struct drive *s)
{
	const struct managed *managed = op->volume->managed;
	const struct op_caller *caller = &op->caller;
	bool path_goes_down = s->target ? s->goal < PUBLISHED : s->staging && s->goal < VOL_READY;
	struct path_chain chain = { .live_targets = must_unstage(s) && !s->ignore_targets &&
						    first_live_target(s->staging) };

	if (managed && !caller->metadata && !path_goes_down)
		chain.levels[LEVEL_ATTACH] = (struct chain_level){
			.in_chain = true,
			.phase = managed->attachment.phase,
			.plain = node_has_plugin(op->node) && !link_facts(op->node->link)->attach,
		};
	for (enum level level = LEVEL_STAGE; level < LEVEL_COUNT; level++) {
		const struct volume_path *vpath = path_at(s, level);

		if (vpath)
			chain.levels[level] = (struct chain_level){
				.in_chain = true,
				.phase = vpath->state.phase,
				.health = vpath_health(vpath, vpath_view(vpath)),
				.stacked = vpath_excess(vpath, vpath_view(vpath)),
				.repeat = vpath == caller->vpath && caller->metadata &&
					  !caller->delivered,
			};
	}
	return chain;
}

static bool unmounts(struct step step)
{
	return step.action == ACTION_TEARDOWN || step.action == ACTION_UNSTACK;
}

static int start_action(struct op *op, struct drive *s, struct volume_path *vpath)
{
	if (vpath && vpath->record.keeper.id && unmounts(s->step))
		return keeper_tear_down(op, vpath);
	switch (s->step.action) {
	case ACTION_SETUP:
		return vpath ? set_up_or_remap(op, s, vpath) : controller_attach(op);
	case ACTION_TEARDOWN:
		return vpath ? tear_down(op, s, vpath) : controller_detach(op);
	case ACTION_MARK_UP:
		return controller_note_attachment(op, EVENT_UP);
	case ACTION_MARK_DOWN:
		return controller_note_attachment(op, EVENT_DOWN);
	case ACTION_UNSTACK:
		return unstack(op, s, vpath);
	case ACTION_CLEAR_DEAD:
		return clear_dead_mount(op, s, vpath);
	case ACTION_WAIT_FOR_TARGETS:
		err_fill(&op->err, ERR_PENDING, 0, "it is still published at '%s'",
			 first_live_target(s->staging)->path);
		s->ignore_targets = true;
		break;
	default:
		if (vpath_health(s->staging, vpath_view(s->staging)) != MOUNT_FOREIGN)
			inspect_require_working(op, s->staging);
		else
			err_fill(&op->err, ERR_STATE, 0,
				 "another filesystem has taken the place of its mount at '%s'; "
				 "unmount that",
				 s->staging->path);
		s->staging = NULL;
		break;
	}
	return op_guard_waived(op) ? 0 : -1;
}

/* Calls on one path never overlap, nor does an unstage with a call on one of its targets. Nor is a
 * staging mount detached while the plugin may be about to bind it. */
static bool must_wait(const struct op *op, const struct drive *s, struct step step)
{
	const struct volume_path *own = path_at(s, step.level), *vpath;

	if (!own)
		return op->volume->calls > 0;
	if (vpath_is_busy(op, own))
		return true;
	if (own->kind != VPATH_STAGING) {
		vpath = vpath_staging(&op->node->volumes, own);
		return vpath_is_busy(op, vpath) && vpath->state.phase == PHASE_TEARDOWN;
	}
	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (vpath_is_busy(op, vpath) && vpath_is_target_of(vpath, own) &&
		    (must_unstage(s) ||
		     (step.action == ACTION_CLEAR_DEAD && vpath->state.phase == PHASE_SETUP)))
			return true;
	return false;
}

/* While the drive was parked, a later call may have asked for the opposite of its goal. */
static bool is_overtaken(const struct op *op, const struct drive *s)
{
	const struct volume_path *vpath = s->target ? s->target : s->staging;

	if (!vpath || op->parks == s->parks_before || vpath->state.wanted == s->was_wanted ||
	    is_requested(op, vpath, false))
		return false;
	return vpath->state.wanted != ((int)s->goal > (int)vpath_level(vpath));
}

static int take_machine_step(struct op *op)
{
	struct drive *s = op_state(op);
	struct path_chain chain = describe_chain(op, s);
	struct step step = machine_next(&chain, s->goal);
	struct volume_path *vpath = path_at(s, step.level);

	if (step.action == ACTION_DONE)
		return STEP_NEXT;
	if (is_overtaken(op, s) && op->caller.metadata && s->goal == PUBLISHED &&
	    s->target == op->caller.vpath)
		return err_set(&op->err, ERR_PENDING, 0, "it has been unpublished meanwhile");
	if (is_overtaken(op, s))
		return STEP_DONE;
	if (s->target && s->was_staged && s->staging && !vpath_is_known(s->staging) &&
	    s->attempts[ACTION_TEARDOWN][LEVEL_STAGE] == 0)
		return err_set(&op->err, ERR_STATE, 0,
			       "it has been unstaged from '%s'; stage it first", s->staging->path);
	if (must_wait(op, s, step))
		return then(op_park(op), STEP_RESTART);
	if (unmounts(step) && vpath && walk_is_on(op->volume, vpath->path))
		return then(walk_stop(op), STEP_RESTART);
	if (s->attempts[step.action][step.level]++ == ATTEMPTS_MAX)
		return err_set(&op->err, ERR_PENDING, 0, MOUNTS_KEEP_CHANGING);
	s->step = step;
	return then(start_action(op, s, vpath), STEP_RESTART);
}

/* A target that has come down takes its scratch mount with it. */
static int tear_down_scratch(struct op *op)
{
	struct drive *s = op_state(op);
	struct volume_path *scratch =
		s->target && s->goal < PUBLISHED ? vpath_scratch(s->target) : NULL;

	/* One that is busy is seen to by the heal that is waiting for it. */
	return scratch && !vpath_is_busy(op, scratch) ? drive_down(op, scratch) : STEP_NEXT;
}

/* The teardown that stood in the way has failed again, and its caller now wants the path up. If its
 * mount is not sound, the machine then has it set up. */
static int abandon_teardown(struct op *op, struct volume_path *vpath)
{
	log_warn("volume '%s': using '%s' again, though its teardown has failed: %s",
		 volume_label(op->volume), vpath->path, op->err.msg);
	state_change(&vpath->state, vpath->state.established ? EVENT_UP : EVENT_SETUP_BEGUN);
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	return STEP_RESTART;
}

/* An orchestrator's publish needs the staging path back, but only because a guard says so. */
static int explain_lost_staging(struct op *op, struct drive *s)
{
	const struct volume_path *requested = op->caller.vpath;

	if (!op->caller.request || !s->staging->state.established ||
	    is_requested(op, s->staging, true))
		return -1;
	err_prepend(&op->err, "its mount at '%s' has gone and cannot be staged again",
		    s->staging->path);
	if (op_guard_waived(op)) {
		s->staging = NULL;
		return STEP_RESTART;
	}
	/* A final code would tell kubelet that the target is not mounted. */
	if (requested && requested->work.seen && vpath_view(requested)->count > 0)
		op->err.kind = ERR_PENDING;
	return -1;
}

/* No call of nssup's own keeps the caller's from the plugin. */
static int on_drive_failure(struct op *op)
{
	struct drive *s = op_state(op);
	struct volume_path *vpath = path_at(s, s->step.level);
	bool going_up = (int)s->goal > (int)s->step.level;

	if (!vpath || s->step.action == ACTION_DONE || op->err.kind == ERR_PLUGIN_DOWN)
		return -1;
	if (going_up && vpath->state.phase == PHASE_TEARDOWN &&
	    (op->caller.request || vpath->kind == VPATH_SCRATCH))
		return abandon_teardown(op, vpath);
	if (!going_up && vpath->kind == VPATH_SCRATCH)
		return then(scratch_discard(op, vpath), STEP_DONE);
	return s->step.action == ACTION_SETUP && vpath == s->staging ? explain_lost_staging(op, s)
								     : -1;
}

static void drive_free(void *state)
{
	struct drive *s = state;

	for (size_t i = 0; i < ARRAY_SIZE(s->pinned); i++)
		if (s->pinned[i])
			s->pinned[i]->work.pins--;
}

static const struct sequence drive_sequence = {
	.steps = {
		inspect_staging,
		inspect_target,
		inspect_other_targets,
		take_machine_step, /* restarts until the machine is done */
		tear_down_scratch,
	},
	.on_failure = on_drive_failure,
	.free_state = drive_free,
};

int drive_start(struct op *op, const struct drive *drive)
{
	if (op_run(op, &drive_sequence, *drive) < 0)
		return -1;

	struct drive *s = op_state(op);
	const struct volume_path *vpath = s->target ? s->target : s->staging;

	s->was_wanted = vpath && vpath->state.wanted;
	s->was_staged = s->staging && vpath_is_known(s->staging);
	s->parks_before = op->parks;
	s->pinned[0] = s->staging;
	s->pinned[1] = s->target;
	for (size_t i = 0; i < ARRAY_SIZE(s->pinned); i++)
		if (s->pinned[i])
			s->pinned[i]->work.pins++;
	return STEP_NEXT;
}

int drive_to(struct op *op, struct volume_path *staging, struct volume_path *target,
	     enum volume_state goal)
{
	return drive_start(op, &(struct drive){ staging, target, .goal = goal });
}

int drive_up_alone(struct op *op, struct volume_path *vpath)
{
	struct volume_path *staging = vpath_staging(&op->node->volumes, vpath);

	if (vpath->kind == VPATH_STAGING)
		return drive_start(op, &(struct drive){ vpath, NULL, VOL_READY, .only = vpath });
	return drive_start(op, &(struct drive){ staging, vpath, PUBLISHED, .only = vpath });
}

struct unstaging {
	struct volume_path *staging;
	struct volume_path *target; /* that is being driven down */
	bool was_wanted;
};

static int inspect_its_targets(struct op *op)
{
	struct unstaging *s = op_state(op);

	/* Its drive has halted, to wait for a call that timed out. */
	if (s->target && s->target->observed.overdue)
		state_change(&s->target->state, EVENT_DOWN);
	s->target = NULL;
	return inspect_many(op, s->staging, INSPECT_MOUNTS);
}

static int settle_next_target(struct op *op)
{
	struct unstaging *s = op_state(op);
	struct volume_path *vpath;

	/* While one is live the unstage is refused, and then changes nothing. */
	if (first_live_target(s->staging))
		return STEP_NEXT;
	TAILQ_FOREACH(vpath, &op->volume->paths, entry) {
		enum phase phase = vpath->state.phase;

		if (!vpath_is_target_of(vpath, s->staging) || !vpath_is_known(vpath))
			continue;
		if (vpath_is_busy(op, vpath))
			return then(op_park(op), STEP_RESTART);
		if (phase != PHASE_DOWN && (phase != PHASE_UP || vpath->kind == VPATH_SCRATCH)) {
			s->target = vpath;
			return then(drive_down(op, vpath), STEP_RESTART);
		}
		/* Whoever unstages is done with it, and there is nothing to unmount. */
		state_change(&vpath->state, EVENT_DOWN);
		op->volume->unsaved = true;
	}
	return STEP_NEXT;
}

static int drive_staging_down(struct op *op)
{
	struct unstaging *s = op_state(op);

	/* It has been staged again while nssup's own unstage was parked. */
	if (s->staging->state.wanted && !s->was_wanted && !is_requested(op, s->staging, false))
		return STEP_DONE;
	return drive_to(op, s->staging, NULL, NODE_READY);
}

/* Nothing is mounted at such a target, so it need not keep the unstage from the plugin. */
static int on_unstaging_failure(struct op *op)
{
	struct unstaging *s = op_state(op);

	if (!s->target)
		return -1;
	err_prepend(&op->err, "an unfinished call at '%s' cannot be undone", s->target->path);
	if (op->err.kind == ERR_PLUGIN_DOWN || !s->target->work.seen ||
	    vpath_view(s->target)->count > 0)
		return -1;
	log_warn("volume '%s': going on though %s", volume_label(op->volume), op->err.msg);
	state_change(&s->target->state, EVENT_DOWN);
	op->volume->unsaved = true;
	return STEP_RESTART;
}

static void unstaging_free(void *state)
{
	((struct unstaging *)state)->staging->work.pins--;
}

static const struct sequence unstaging = {
	.steps = { inspect_its_targets, settle_next_target, drive_staging_down },
	.on_failure = on_unstaging_failure,
	.free_state = unstaging_free,
};

int drive_down(struct op *op, struct volume_path *vpath)
{
	if (vpath->kind != VPATH_STAGING)
		return drive_to(op, NULL, vpath, VOL_READY);
	if (op_run(op, &unstaging, (struct unstaging){ vpath, .was_wanted = vpath->state.wanted }) <
	    0)
		return -1;
	vpath->work.pins++;
	return STEP_NEXT;
}
