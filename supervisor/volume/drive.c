#include "supervisor/volume/drive.h"

#include "supervisor/volume/compose.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/managed/managed.h"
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
	return inspect(op, s->staging, s->goal >= VOL_READY ? INSPECT_PROBE_FUSE : INSPECT_MOUNTS);
}

static int inspect_target(struct op *op)
{
	struct drive *s = op_state(op);

	return inspect(op, s->target, s->goal == PUBLISHED ? INSPECT_PROBE_FUSE : INSPECT_MOUNTS);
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
	bool target_alone = s->target && s->goal < PUBLISHED;
	struct path_chain chain = { .live_targets = must_unstage(s) && !s->ignore_targets &&
						    first_live_target(s->staging) };

	if (managed && !caller->metadata && !target_alone)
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

static int start_action(struct op *op, struct drive *s, struct volume_path *vpath)
{
	switch (s->step.action) {
	case ACTION_SETUP:
		return vpath ? set_up(op, s, vpath) : controller_attach(op);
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
		err_fill(
			&op->err, ERR_STATE, 0,
			"another filesystem has taken the place of its mount at '%s'; unmount that",
			s->staging->path);
		s->staging = NULL;
		break;
	}
	return op_guard_waived(op) ? 0 : -1;
}

static int take_machine_step(struct op *op)
{
	struct drive *s = op_state(op);
	struct path_chain chain = describe_chain(op, s);
	struct step step = machine_next(&chain, s->goal);
	struct volume_path *vpath = path_at(s, step.level);
	bool unmounts = step.action == ACTION_TEARDOWN || step.action == ACTION_UNSTACK;

	if (step.action == ACTION_DONE)
		return STEP_NEXT;
	if (unmounts && vpath && walk_is_on(op->volume, vpath->path))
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

	return scratch ? drive_down(op, scratch) : STEP_NEXT;
}

/* An orchestrator's publish needs the staging path back, but only because a guard says so. */
static int on_drive_failure(struct op *op)
{
	struct drive *s = op_state(op);
	const struct volume_path *requested = op->caller.vpath;

	if (!op->caller.request || op->err.kind == ERR_PLUGIN_DOWN ||
	    s->step.action != ACTION_SETUP || s->step.level != LEVEL_STAGE || !s->staging ||
	    !s->staging->state.established || is_requested(op, s->staging, true))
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

static const struct sequence drive_sequence = {
	.steps = {
		inspect_staging,
		inspect_target,
		inspect_other_targets,
		take_machine_step, /* restarts until the machine is done */
		tear_down_scratch,
	},
	.on_failure = on_drive_failure,
};

int drive_start(struct op *op, const struct drive *drive)
{
	return op_run(op, &drive_sequence, *drive);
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
};

static int inspect_its_targets(struct op *op)
{
	struct unstaging *s = op_state(op);

	if (s->target)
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

	return drive_to(op, s->staging, NULL, NODE_READY);
}

static int on_unstaging_failure(struct op *op)
{
	struct unstaging *s = op_state(op);

	if (!s->target)
		return -1;
	err_prepend(&op->err, "an unfinished call at '%s' cannot be undone", s->target->path);
	return op_guard_waived(op) ? STEP_RESTART : -1;
}

static const struct sequence unstaging = {
	.steps = { inspect_its_targets, settle_next_target, drive_staging_down },
	.on_failure = on_unstaging_failure,
};

int drive_down(struct op *op, struct volume_path *vpath)
{
	if (vpath->kind == VPATH_STAGING)
		return op_run(op, &unstaging, (struct unstaging){ .staging = vpath });
	return drive_to(op, NULL, vpath, VOL_READY);
}
