#include "supervisor/recovery/recover_path.h"

#include "nsutil/log.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/map.h"
#include "supervisor/volume/steps.h"
#include "supervisor/volume/walk.h"

struct path_recovery {
	struct volume_path *vpath;
	enum recovery_action action;
	bool forcing; /* nssup detaches the mounts itself */
	unsigned unmounts;
};

static int inspect_path(struct op *op)
{
	struct path_recovery *s = op_state(op);

	if (op_check_job(op) < 0)
		return -1;
	if (s->unmounts > MOUNT_VIEW_MAX)
		return err_set(&op->err, ERR_PENDING, 0, MOUNTS_KEEP_CHANGING);
	return inspect(op, s->vpath, INSPECT_MOUNTS);
}

/* Only a stale one: a pin would keep a disk that has failed from being mounted anew. */
static int pin_if_stale(struct op *op)
{
	struct path_recovery *s = op_state(op);

	if (s->action != RECOVERY_REPLACE || s->vpath->observed.probe.finding != PROBE_STALE)
		return STEP_NEXT;
	return pin_for_workloads(op, s->vpath);
}

static int unmount_if_needed(struct op *op)
{
	struct path_recovery *s = op_state(op);
	struct volume_path *vpath = s->vpath;
	const struct mount_view *view = vpath_view(vpath);
	struct job job = { .kind = JOB_UNSTACK_COPIES };

	for (unsigned i = 0; i < view->count; i++) {
		if (s->forcing) {
			log_warn("volume '%s': detaching '%s%s' by force", volume_label(op->volume),
				 vpath->path, view->stacks[i].below);
			walk_interrupt(op->volume);
			job = (struct job){ .kind = JOB_DETACH_ALL,
					    .abort = vpath->observed.probe_result == MOUNT_HUNG &&
						     !volume_sharing(&op->node->volumes, vpath) };
		} else if (s->action != RECOVERY_UNSTACK || view->stacks[i].copies == 0) {
			continue;
		}
		s->unmounts++;
		return then(unmount_stack(op, vpath, &job, i), STEP_RESTART);
	}
	return STEP_NEXT;
}

static int take_action(struct op *op)
{
	struct path_recovery *s = op_state(op);

	if (s->action == RECOVERY_ADOPT)
		return after_publish(op, s->vpath, s->vpath->record.traits, false);
	if (s->action == RECOVERY_OWN || s->action == RECOVERY_UNSTACK)
		return map_restore(op, s->vpath, false);
	if (!recovery_action_needs_plugin(s->action) || op->volume->managed)
		return STEP_NEXT;
	return s->action == RECOVERY_TEARDOWN ? drive_down(op, s->vpath)
					      : drive_up_alone(op, s->vpath);
}

/* For the actions that only change the record. */
static int record(struct op *op)
{
	struct path_recovery *s = op_state(op);

	if (s->action == RECOVERY_RELEASE) {
		node_note_unstaged(op->node, s->vpath);
		state_change(&s->vpath->state, EVENT_DOWN);
	} else if (s->action != RECOVERY_ADOPT) {
		return STEP_NEXT;
	} else if (vpath_adopt(s->vpath, vpath_view(s->vpath), &op->err) < 0) {
		return -1;
	}
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	return STEP_NEXT;
}

/* A repair counts only when a probe has seen it work. */
static int probe_repair(struct op *op)
{
	struct path_recovery *s = op_state(op);

	if ((s->action != RECOVERY_SETUP && s->action != RECOVERY_REPLACE) || op->volume->managed ||
	    !s->vpath->state.wanted)
		return STEP_DONE;
	return probe_and_require_working(op, s->vpath);
}

static int force_if_asked(struct op *op)
{
	struct path_recovery *s = op_state(op);

	if (s->action != RECOVERY_TEARDOWN || !op->forced || s->forcing ||
	    s->vpath->state.phase != PHASE_TEARDOWN)
		return -1;
	log_warn("volume '%s': %s", volume_label(op->volume), op->err.msg);
	s->forcing = true;
	return STEP_RESTART;
}

static const struct sequence path_recovery = {
	.steps = { inspect_path, pin_if_stale, unmount_if_needed, take_action, record,
		   probe_repair },
	.on_failure = force_if_asked,
};

int recover_path(struct op *op, struct volume_path *vpath)
{
	enum recovery_action action = vpath->work.planned;
	/* A plugin is not asked to unmount what hangs. */
	bool forcing = action == RECOVERY_REPLACE ||
		       (action == RECOVERY_TEARDOWN && op->forced &&
			(vpath->observed.probe_result != MOUNT_OK || op->call.follows_abort));

	vpath->observed.overdue = false;
	vpath->work.planned = RECOVERY_NONE;
	return op_run(op, &path_recovery,
		      (struct path_recovery){ vpath, action, .forcing = forcing });
}
