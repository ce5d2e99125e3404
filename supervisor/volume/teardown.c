#include <string.h>
#include <sys/sysmacros.h>

#include "nsutil/log.h"
#include "proto/fields.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/call.h"
#include "supervisor/volume/compose.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/steps.h"

struct teardown {
	struct drive *drive;
	struct volume_path *vpath;
	bool requested;  /* the request is the caller's own */
	bool stays_down; /* it is not only finished on the way up again */
	bool repeated;   /* the plugin has already answered it with OK */
	enum phase phase_before;
	enum obstacle obstacle; /* that nssup is clearing */
};

static int record_intent(struct op *op)
{
	struct teardown *s = op_state(op);
	struct volume_path *vpath = s->vpath;
	enum path_kind kind = vpath_view(vpath)->kind;

	if (vpath == op->caller.vpath && (kind == PATH_EMPTY_DIR || kind == PATH_MOUNT_POINT))
		op->caller.had_directory = true;
	if (vpath_view(vpath)->count > 0)
		vpath->observed.overdue = false;
	if (s->stays_down)
		state_change(&vpath->state, EVENT_UNWANTED);
	state_change(&vpath->state, EVENT_TEARDOWN_BEGUN);
	if (s->phase_before != PHASE_TEARDOWN || op->volume->unsaved)
		checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	return STEP_NEXT;
}

static enum obstacle *cleared(const struct teardown *s)
{
	return &s->drive->cleared[vpath_level(s->vpath)];
}

/* Its caller named a path that the volume table did not know. */
static bool was_unknown(const struct op *op, const struct teardown *s)
{
	return s->phase_before == PHASE_DOWN && !s->vpath->state.established &&
	       !op->volume->managed;
}

/* Roots are shared with other drivers, and a call can name any path beneath them. */
static bool is_recorded_mount(const struct op *op, const struct teardown *s)
{
	const struct path_record *record = &s->vpath->record;
	const struct mount_view *view = vpath_view(s->vpath);

	if (was_unknown(op, s) || s->vpath->state.inherited || view->count == 0)
		return false;
	return record->mount_count == 0 ||
	       strcmp(record->mounts[0].fs_type, view->stacks[0].top.fs_type) == 0;
}

static int clear_before_call(struct op *op)
{
	struct teardown *s = op_state(op);
	const struct mount_view *view = vpath_view(s->vpath);

	if (!is_recorded_mount(op, s) || view_has_fuse(view) ||
	    mount_layer_is_local(&view->stacks[0].top) || *cleared(s))
		return STEP_NEXT;
	if (!is_inspected(s->vpath, INSPECT_PROBE_ALL))
		return then(inspect(op, s->vpath, INSPECT_PROBE_ALL), STEP_AGAIN);
	s->obstacle = obstacle_before_call(s->vpath);
	*cleared(s) = s->obstacle;
	return s->obstacle ? obstacle_clear(op, s->vpath, s->obstacle) : STEP_NEXT;
}

static int send_request(struct op *op)
{
	struct teardown *s = op_state(op);

	free(s->vpath->observed.users);
	s->vpath->observed.users = NULL;
	*op->caller.note = '\0';

	compose_teardown(op, s->vpath);
	invalidate_observation(s->vpath);
	return call_plugin(op, request_layouts[vpath_level(s->vpath)].teardown_method,
			   s->requested ? op->caller.metadata : NULL, s->vpath);
}

/* Plugins that test a path with stat() cannot get past a mount that has failed. */
static int clear_after_call(struct op *op)
{
	struct teardown *s = op_state(op);
	const struct grpc_reply *reply = op->call.reply;
	bool heard = reply->from_peer || reply->code == GRPC_DEADLINE_EXCEEDED;
	bool may_clear =
		heard && !*cleared(s) && !(was_unknown(op, s) && reply_is_rejection(reply));
	enum inspect_depth depth = may_clear ? INSPECT_PROBE_ALL : INSPECT_MOUNTS;

	if (!is_inspected(s->vpath, depth))
		return then(inspect(op, s->vpath, depth), STEP_AGAIN);
	s->obstacle = may_clear ? obstacle_after_call(s->vpath, reply->code == GRPC_OK,
						      s->phase_before == PHASE_TEARDOWN)
				: OBSTACLE_NONE;
	if ((s->obstacle != OBSTACLE_DEAD_MOUNT && !(is_recorded_mount(op, s) && s->stays_down)) ||
	    (s->obstacle == OBSTACLE_MOUNTS_INSIDE && reply_is_uncertain(reply)))
		s->obstacle = OBSTACLE_NONE;
	if (s->obstacle == OBSTACLE_NONE)
		return STEP_NEXT;
	/* Once the mount has gone, nothing else tells this loss from a fenced node's, nor that it
	 * is nssup that has taken a target's mount off. */
	const struct level_state *state = &s->vpath->state;
	if ((state->wanted || (s->vpath->kind == VPATH_TARGET && state->established)) &&
	    s->vpath->observed.probe_result == MOUNT_DEAD && !state->daemon_died) {
		state_change(&s->vpath->state, EVENT_DAEMON_DIED);
		checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
		return STEP_AGAIN;
	}
	return obstacle_clear(op, s->vpath, s->obstacle);
}

/* If it is cleared, the machine repeats the call. */
static int check_cleared(struct op *op)
{
	struct teardown *s = op_state(op);

	if (s->obstacle == OBSTACLE_NONE)
		return STEP_NEXT;
	if (op->result->status != JOB_DONE)
		return inspect(op, s->vpath, INSPECT_MOUNTS);
	*cleared(s) = s->obstacle;
	return STEP_DONE;
}

/* csi-driver-host-path counts each publish that has mounted, and refuses to unstage until it has
 * had as many unpublishes. To other plugins a repeat is nothing. */
static int repeat_for_republishes(struct op *op)
{
	struct teardown *s = op_state(op);
	unsigned *owed = &s->vpath->record.republishes;

	if (*owed == 0 || op->call.reply->code != GRPC_OK || vpath_view(s->vpath)->count > 0)
		return STEP_NEXT;
	--*owed;
	s->repeated = op->volume->unsaved = true;
	return STEP_RESTART;
}

/* Once its mount has gone, the plugin may still have to delete an inline volume, or to release a
 * disk behind a FUSE daemon. */
static bool has_more_to_release(const struct op *op, const struct volume_path *vpath)
{
	const struct path_record *record = &vpath->record;

	if (record->traits.ephemeral)
		return true;
	if (vpath_has_staging_mount(&op->node->volumes, vpath))
		return false;
	for (unsigned i = 0; i < record->mount_count; i++)
		if (major(record->mounts[i].device) != 0)
			return true;
	return wire_find(wire_buffer_span(&record->request), REQUEST_PUBLISH_CONTEXT).size > 0;
}

/* Whether nssup has detached its dead mount, and knows that the plugin has nothing left to do
 * there. */
static bool was_detached_whole(const struct op *op, const struct volume_path *vpath)
{
	return vpath->state.daemon_died && !has_more_to_release(op, vpath) &&
	       (vpath->record.request.size > 0 ||
		vpath_has_staging_mount(&op->node->volumes, vpath));
}

/* For a final failure that leaves nothing mounted. Some plugins fail for ever on a path that is not
 * mounted; but a failed unstage may also have left a device in use, and a detach may follow. */
static bool may_overlook_failure(const struct op *op, const struct teardown *s)
{
	bool is_staging = s->vpath->kind == VPATH_STAGING;

	if (op->node->settings->unmounted_ok || op->forced || s->repeated ||
	    was_detached_whole(op, s->vpath))
		return true;
	/* nssup has unmounted the target itself, for this call. */
	if (!is_staging && *cleared(s) &&
	    (*cleared(s) != OBSTACLE_DEAD_MOUNT || !has_more_to_release(op, s->vpath)))
		return true;
	/* The plugin cannot remove its directory for the files that are in it. Those are left. */
	if (!is_staging && s->phase_before == PHASE_TEARDOWN && s->vpath->record.mount_count > 0 &&
	    vpath_view(s->vpath)->kind == PATH_DIR)
		return true;
	/* The plugin would have taken the caller's call, had nssup's own not come first. */
	if (s->requested)
		return node_took_down(op->node, s->vpath) ||
		       (is_staging && op->node->roots.preset->never_unstages);
	return !is_staging || !s->stays_down || !s->vpath->state.established ||
	       s->phase_before == PHASE_DOWN || op->call.reply->code == GRPC_NOT_FOUND;
}

/* An unmount takes its mount out of the table first, and only then waits for the disk. */
static bool is_still_unmounting(const struct op *op, const struct volume_path *vpath)
{
	return !op->forced && !vpath->record.staging_path && vpath->record.mount_count > 0 &&
	       major(vpath->record.mounts[0].device) != 0 &&
	       pool_is_stuck(op->node->pool, volume_label(op->volume), JOB_UNMOUNT);
}

/* Holds the plugin's word against the kernel's. Fills op->err unless both say that it is down. */
static bool has_succeeded(struct op *op, const struct teardown *s)
{
	const struct volume_path *vpath = s->vpath;
	const struct mount_view *view = vpath_view(vpath);

	if (is_still_unmounting(op, vpath)) {
		err_fill(&op->err, ERR_PENDING, 0,
			 "its filesystem is still being unmounted; check its storage");
		return false;
	}
	if (reply_check(op) < 0) {
		/* After its call has been cancelled, a plugin keeps its lock for as long as it
		 * hangs. */
		bool locked = op->call.follows_abort && vpath->kind != VPATH_STAGING;

		if (view->count > 0 || (reply_is_uncertain(op->call.reply) && !locked) ||
		    !may_overlook_failure(op, s))
			return false;
		log_warn("volume '%s': nothing is mounted at '%s', so going on though %s",
			 volume_label(op->volume), vpath->path, op->err.msg);
		return true;
	}
	if (view->count > 0) {
		err_fill(&op->err, ERR_PENDING, 0,
			 "the plugin answered OK, but '%s%s' is still mounted", vpath->path,
			 view->stacks[0].below);
		return op_guard_waived(op);
	}
	log_info("volume '%s': %s at '%s'", volume_label(op->volume),
		 vpath->kind == VPATH_STAGING ? "unstaged" : "unpublished", vpath->path);
	return true;
}

static void record_down(struct op *op, const struct teardown *s)
{
	struct volume_path *vpath = s->vpath;
	bool wanted = vpath->state.wanted;

	node_note_unstaged(op->node, vpath);
	if ((vpath->state.established || s->phase_before != PHASE_DOWN) &&
	    vpath->record.mount_count == 0 && vpath_view(vpath)->kind == PATH_SYMLINK)
		node_note_left_symlink(op->node, vpath, vpath_view(vpath));
	if (!s->requested && (op->call.reply->code == GRPC_OK || was_detached_whole(op, vpath) ||
			      (op->forced && vpath->kind != VPATH_STAGING)))
		node_note_taken_down(op->node, vpath);
	state_change(&vpath->state, EVENT_DOWN);
	if (wanted)
		state_change(&vpath->state, EVENT_WANTED);
	vpath->record.ownership = OWNERSHIP_SETTLED;
	vpath->record.republishes = 0;
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
}

static int record_result(struct op *op)
{
	struct teardown *s = op_state(op);
	bool success = has_succeeded(op, s);
	bool gone = op->call.reply->code == GRPC_NOT_FOUND && !is_still_unmounting(op, s->vpath) &&
		    vpath_view(s->vpath)->count == 0;

	/* The call that timed out may yet mount, so recovery is to repeat this one. */
	if (success && s->vpath->observed.overdue && s->stays_down)
		op->unsettled = s->drive->halted = true;
	else if (success || gone || was_unknown(op, s))
		record_down(op, s);
	if (s->requested)
		reply_keep_for_caller(op, !success);
	return success ? STEP_DONE : obstacle_name_users(op, s->vpath);
}

/* NodeUnstageVolume and NodeUnpublishVolume alike. */
static const struct sequence teardown = {
	.steps = {
		record_intent,
		clear_before_call,
		send_request,
		clear_after_call,
		check_cleared,
		repeat_for_republishes,
		record_result,
		op_fail, /* once those who hold the path have been named */
	},
};

int tear_down(struct op *op, struct drive *drive, struct volume_path *vpath)
{
	struct teardown state = {
		.drive = drive,
		.vpath = vpath,
		.requested = is_requested(op, vpath, false),
		.stays_down = (int)drive->goal <= (int)vpath_level(vpath),
		.phase_before = vpath->state.phase,
	};

	return op_run(op, &teardown, state);
}
