/* Heals a dead target without taking it away from its workloads.
 *
 * The plugin publishes the volume once more, to a scratch mount of nssup's own, and that is bound
 * on top of the dead mount (nsutil/mount/overmount.h). The scratch mount stays until its target is
 * unpublished. Any other dead mount is detached, and the machine then has it mounted again.
 *
 * A mapped target that has lost its mount comes back by a scratch mount too, so that the plugin's
 * own, which has no map, is never at the target. */
#include <stdio.h>

#include "nsutil/log.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/call.h"
#include "supervisor/volume/compose.h"
#include "supervisor/volume/dirs.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/keeper.h"
#include "supervisor/volume/scratch.h"
#include "supervisor/volume/steps.h"

struct heal {
	struct drive *drive;
	struct volume_path *vpath;
	struct volume_path *scratch;
};

static bool has_live_keeper(const struct volume_path *vpath)
{
	return vpath->record.keeper.id && vpath->observed.keeper.state != KEEPER_GONE;
}

/* Workloads that still hold the dead filesystem are found later by its device number. */
static int pin_dead_filesystem(struct op *op)
{
	struct heal *s = op_state(op);
	const struct volume_path *vpath = s->vpath;

	if (vpath->kind != VPATH_TARGET || !vpath->state.wanted || vpath->observed.heal_unmounted ||
	    vpath_view(vpath)->kind != PATH_MOUNT_POINT || has_live_keeper(vpath))
		return STEP_NEXT;
	return op_job(op, &(struct job){ .kind = JOB_PIN }, vpath->path, "");
}

static int keep_pin(struct op *op)
{
	struct heal *s = op_state(op);

	if (!op->result)
		return STEP_NEXT;

	const struct mount_layer *dead = &vpath_view(s->vpath)->stacks[0].top;
	struct pin pin = { dead->device, dead->directory_hash, .fd = -1 };
	if (op->result->status == JOB_DONE) {
		pin.fd = op->result->fd;
		pin.mount_id = op->result->mount_id;
	}
	pins_add(&s->vpath->observed.dead_filesystems, pin);
	checkpoint_note_path(&op->node->volumes, s->vpath, STORE_TEARDOWN | STORE_LAZY);
	return STEP_NEXT;
}

int pin_for_workloads(struct op *op, struct volume_path *vpath)
{
	static const struct sequence pinning = { .steps = { pin_dead_filesystem, keep_pin } };

	return op_run(op, &pinning, (struct heal){ .vpath = vpath });
}

/* The plugin and its dead mount are to meet as they would without a keeper. Workloads have mounts
 * of their own, so they keep it. */
static bool hides_plugins_mount(const struct volume_path *vpath)
{
	return vpath->record.keeper.id && vpath_view(vpath)->stacks[0].layers > 1;
}

static int detach_keeper(struct op *op)
{
	struct volume_path *vpath = ((struct heal *)op_state(op))->vpath;

	if (!hides_plugins_mount(vpath))
		return STEP_NEXT;
	return unmount_stack(op, vpath, &(struct job){ .kind = JOB_DETACH_UPPER }, 0);
}

static int inspect_again(struct op *op)
{
	return inspect(op, ((struct heal *)op_state(op))->vpath, INSPECT_MOUNTS);
}

static int set_up_target(struct op *op)
{
	struct heal *s = op_state(op);

	if (!s->vpath->state.wanted || vpath_is_busy(op, s->vpath))
		return STEP_DONE;
	return set_up(op, s->drive, s->vpath);
}

static const struct sequence in_place = { .steps = { inspect_again, detach_keeper, unmount_check,
						     inspect_again, set_up_target } };

/* Some plugins take no path but their orchestrator's, and repair a dead target themselves. It is
 * not detached first, so that if they do not, it can still be overmounted later. */
static int publish_in_place(struct op *op, struct heal *s)
{
	s->drive->scratch_failed = true;
	return op_run(op, &in_place, *s);
}

static int publish_scratch(struct op *op)
{
	struct heal *s = op_state(op);
	struct volume_path *target = s->vpath, *scratch = s->scratch = scratch_find(op, target);

	/* A heal that hangs holds up nobody else's call for the target. */
	if (vpath_is_busy(op, scratch))
		return op->caller.request
			       ? then(publish_in_place(op, s), STEP_DONE)
			       : err_set(&op->err, ERR_PENDING, 0,
					 "a heal of '%s' is still in progress", target->path);
	if (scratch && dirs_are_changing(&op->node->volumes, scratch->path))
		return then(op_sleep(op, DIRS_PAUSE_MS), STEP_AGAIN);
	if (!scratch || scratch_copy_request(scratch, target) < 0)
		return err_nomem(&op->err);
	if (scratch->state.phase == PHASE_UP)
		state_change(&scratch->state, EVENT_WANTED);
	return drive_start(op, &(struct drive){ s->drive->staging, scratch, PUBLISHED,
						.only = s->drive->only ? scratch : NULL });
}

/* While the plugin was at it, the target may have been unpublished. */
static int check_still_wanted(struct op *op)
{
	struct heal *s = op_state(op);

	op->node->scratch_has_worked = true;
	if (!s->vpath->state.wanted)
		return then(drive_down(op, s->scratch), STEP_DONE);
	return vpath_is_busy(op, s->vpath) ? then(op_park(op), STEP_DONE) : STEP_NEXT;
}

static int overmount(struct op *op)
{
	struct heal *s = op_state(op);
	const struct volume_path *scratch = s->scratch;
	/* Workloads were given the keeper's mount, so only what is mounted on that reaches them. */
	struct job job = { .kind = JOB_OVERMOUNT,
			   .overmount.anchor = s->vpath->record.keeper.id ? 2 : 1,
			   .map = s->vpath->record.map };

	if (scratch->record.mount_count != 1 || *scratch->record.mounts[0].below ||
	    scratch->observed.probe_result != MOUNT_OK)
		return err_set(&op->err, ERR_STATE, 0, "the plugin has no working mount at '%s'",
			       scratch->path);
	if (has_live_keeper(s->vpath))
		return keeper_resume(op, s->vpath, scratch->path);
	snprintf(job.overmount.source, sizeof job.overmount.source, "%s", scratch->path);
	invalidate_observation(s->vpath);
	return op_job(op, &job, s->vpath->path, "");
}

static int inspect_target(struct op *op)
{
	struct heal *s = op_state(op);

	if (has_live_keeper(s->vpath))
		keeper_take_report(op, s->vpath);
	return op_check_job(op) < 0 ? -1 : inspect(op, s->vpath, INSPECT_MOUNTS);
}

static int prepare_mount(struct op *op)
{
	struct heal *s = op_state(op);

	return after_publish(op, s->vpath, s->vpath->record.traits, false);
}

static int record_and_probe(struct op *op)
{
	struct heal *s = op_state(op);

	if (vpath_record_mounts(s->vpath, vpath_view(s->vpath), &op->err) < 0)
		return -1;
	checkpoint_note_path(&op->node->volumes, s->vpath, STORE_TEARDOWN | STORE_LAZY);
	return inspect(op, s->vpath, INSPECT_PROBE_ALL);
}

static int report(struct op *op)
{
	struct heal *s = op_state(op);
	const struct volume_path *target = s->vpath;

	/* The new daemon has died too, so what was seen of its other mounts no longer holds. */
	if (target->observed.probe_result == MOUNT_DEAD) {
		invalidate_observations(op->volume);
		return STEP_NEXT;
	}
	log_info("volume '%s': healed at '%s'", volume_label(op->volume), target->path);
	op->recovered = true;
	return STEP_NEXT;
}

/* The reply with which the plugin has failed the scratch mount, or NULL if something else failed.
 */
static const struct grpc_reply *scratch_failure(const struct op_call *call)
{
	const struct request_layout *layout = &request_layouts[LEVEL_PUBLISH];
	bool for_scratch =
		call->method == layout->setup_method || call->method == layout->teardown_method;

	return for_scratch && call->reply && call->reply->code != GRPC_OK ? call->reply : NULL;
}

static int on_heal_failure(struct op *op)
{
	struct heal *s = op_state(op);
	const struct grpc_reply *reply = scratch_failure(&op->call);
	const struct volume_path *staging = s->drive->staging;

	if (op->err.kind == ERR_PLUGIN_DOWN || s->drive->scratch_failed)
		return -1;
	if (!s->vpath->state.wanted) {
		struct volume_path *scratch = vpath_scratch(s->vpath);

		s->drive->scratch_failed = true;
		return scratch ? then(drive_down(op, scratch), STEP_DONE) : STEP_DONE;
	}
	/* The plugin would bind a bare directory. */
	if (staging && (staging->state.phase != PHASE_UP || staging->state.daemon_died))
		return -1;
	if (reply && reply->from_peer &&
	    (op->forced || reply->code == GRPC_FAILED_PRECONDITION ||
	     reply->code == GRPC_ALREADY_EXISTS || reply->code == GRPC_INVALID_ARGUMENT)) {
		log_warn("volume '%s': '%s' is published anew, which reaches no running workload, "
			 "since the plugin refuses a second target: %s",
			 volume_label(op->volume), s->vpath->path, op->err.msg);
		s->vpath->record.isolated = false;
		return STEP_DONE;
	}
	/* If it is the storage that fails, the plugin might unmount the target and mount nothing.
	 * That is likely with a stale share, whose directory may not be back yet. */
	if (!op->caller.request &&
	    (!reply || op->node->scratch_has_worked || reply_is_uncertain(reply) ||
	     s->vpath->observed.probe.finding == PROBE_STALE))
		return -1;
	log_warn("volume '%s': giving the plugin the dead target '%s' itself: %s",
		 volume_label(op->volume), s->vpath->path, op->err.msg);
	return then(publish_in_place(op, s), STEP_DONE);
}

static const struct sequence heal = {
	.steps = {
		pin_dead_filesystem,
		keep_pin,
		publish_scratch,
		check_still_wanted,
		overmount,
		inspect_target,
		prepare_mount, /* as after any publish */
		record_and_probe,
		report,
	},
	.on_failure = on_heal_failure,
};

static int detach(struct op *op)
{
	struct heal *s = op_state(op);
	struct volume_path *vpath = s->vpath;
	unsigned turn = s->drive->attempts[ACTION_CLEAR_DEAD][vpath_level(vpath)];

	if (hides_plugins_mount(vpath))
		return detach_keeper(op);
	/* Once the mount has gone, nothing else tells this loss from a fenced node's. */
	if (vpath->state.wanted && !vpath->state.daemon_died) {
		state_change(&vpath->state, EVENT_DAEMON_DIED);
		checkpoint_note_path(&op->node->volumes, vpath, STORE_TEARDOWN);
		return STEP_AGAIN;
	}
	log_info("volume '%s': detaching the dead mount at '%s'", volume_label(op->volume),
		 vpath->path);
	health_forget_probe(vpath);
	return unmount_stack(op, vpath, &(struct job){ .kind = JOB_DETACH_DEAD },
			     turn % vpath_view(vpath)->count);
}

static const struct sequence detach_dead = {
	.steps = { pin_dead_filesystem, keep_pin, detach, unmount_check },
};

static int resume_from_target(struct op *op)
{
	struct volume_path *target = ((struct heal *)op_state(op))->vpath;

	return keeper_resume(op, target, target->path);
}

/* The plugin has healed the target itself, which the keeper's workloads have yet to get. */
static const struct sequence take_replacement = {
	.steps = { resume_from_target, inspect_target, prepare_mount, record_and_probe, report },
};

int clear_dead_mount(struct op *op, struct drive *drive, struct volume_path *vpath)
{
	/* A second publish of an inline volume would make another. */
	bool can_heal = vpath->record.isolated && vpath->state.phase == PHASE_UP &&
			drive->goal == PUBLISHED && vpath->record.request.size > 0 &&
			!vpath->record.traits.ephemeral;

	if (vpath->observed.keeper.replaced)
		return op_run(op, &take_replacement, (struct heal){ drive, .vpath = vpath });
	if (can_heal && drive->scratch_failed)
		return err_set(&op->err, ERR_PENDING, 0,
			       "the plugin has not replaced the dead mount at '%s'; 'nssup recover "
			       "--force' with the volume's name detaches it first",
			       vpath->path);
	/* on_heal_failure() must not take an earlier reply for the scratch mount's. */
	op->call.method = NULL;
	return op_run(op, can_heal ? &heal : &detach_dead, (struct heal){ drive, .vpath = vpath });
}

static bool is_bind_of(const struct volume_path *staging, const struct volume_path *vpath,
		       dev_t device)
{
	return vpath->record.mount_count == 1 && !*vpath->record.mounts[0].below &&
	       vpath_shows(staging, device, vpath->record.mounts[0].root_hash);
}

static int attach_with_map(struct op *op)
{
	struct heal *s = op_state(op);
	const struct volume_path *scratch = s->scratch;
	struct job job = { .kind = JOB_ATTACH_MAP, .map = s->vpath->record.map };

	if (scratch->record.mount_count == 0 ||
	    !is_bind_of(s->drive->staging, scratch, scratch->record.mounts[0].device))
		return err_set(&op->err, ERR_STATE, 0, "'%s' is no bind of its staging path",
			       scratch->path);
	snprintf(job.overmount.source, sizeof job.overmount.source, "%s", scratch->path);
	invalidate_observation(s->vpath);
	return op_job(op, &job, s->vpath->path, "");
}

/* If nssup were taken off, nobody would unpublish it, and it would keep a disk mounted. */
static int unpublish_scratch(struct op *op)
{
	struct volume_path *scratch = vpath_scratch(((struct heal *)op_state(op))->vpath);

	return scratch && !vpath_is_busy(op, scratch) ? drive_down(op, scratch) : STEP_NEXT;
}

static int on_remap_failure(struct op *op)
{
	struct heal *s = op_state(op);

	if (op->err.kind == ERR_PLUGIN_DOWN || s->drive->scratch_failed)
		return -1;
	s->drive->scratch_failed = true;
	log_warn("volume '%s': '%s' is repaired in place, and has no map for a moment: %s",
		 volume_label(op->volume), s->vpath->path, op->err.msg);
	return then(unpublish_scratch(op), STEP_DONE);
}

static const struct sequence remap = {
	.steps = { publish_scratch, check_still_wanted, attach_with_map, inspect_target,
		   prepare_mount, record_and_probe, report, unpublish_scratch },
	.on_failure = on_remap_failure,
};

/* Only the unpublish of a bind is known to take nothing from the target. */
int set_up_or_remap(struct op *op, struct drive *drive, struct volume_path *vpath)
{
	const struct volume_path *staging = drive->staging;
	const struct mount_view *view = vpath_view(vpath);
	bool is_lost = vpath->state.phase == PHASE_UP && !vpath->state.daemon_died &&
		       view->count == 0 && (view->kind == PATH_EMPTY_DIR || view->kind == PATH_DIR);

	/* A new staging mount may have another device number. */
	if (own_map_is_empty(&vpath->record.map) || !is_lost || drive->scratch_failed ||
	    vpath->record.traits.ephemeral || !staging || staging->record.mount_count == 0 ||
	    !is_bind_of(staging, vpath, staging->record.mounts[0].device) ||
	    (is_requested(op, vpath, true) && !is_recorded_request(op, vpath)))
		return set_up(op, drive, vpath);
	return op_run(op, &remap, (struct heal){ drive, .vpath = vpath });
}
