#include "nsutil/log.h"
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
	enum phase phase_before;
};

static int record_intent(struct op *op)
{
	struct teardown *s = op_state(op);
	struct volume_path *vpath = s->vpath;

	if (vpath_view(vpath)->count > 0)
		vpath->observed.overdue = false;
	if (s->stays_down)
		state_change(&vpath->state, EVENT_UNWANTED);
	state_change(&vpath->state, EVENT_TEARDOWN_BEGUN);
	if (s->phase_before != PHASE_TEARDOWN || op->volume->unsaved)
		checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	return STEP_NEXT;
}

static int send_request(struct op *op)
{
	struct teardown *s = op_state(op);

	compose_teardown(op, s->vpath);
	invalidate_observation(s->vpath);
	return call_plugin(op, request_layouts[vpath_level(s->vpath)].teardown_method,
			   s->requested ? op->caller.metadata : NULL, s->vpath);
}

/* Its caller named a path that the volume table did not know. */
static bool was_unknown(const struct op *op, const struct teardown *s)
{
	return s->phase_before == PHASE_DOWN && !s->vpath->state.established &&
	       !op->volume->managed;
}

/* Plugins that test a path with stat() cannot get past a dead mount. It holds no data. After it has
 * been cleared, the machine repeats the call. */
static int clear_if_dead(struct op *op)
{
	struct teardown *s = op_state(op);
	unsigned char *attempts = &s->drive->attempts[ACTION_CLEAR_DEAD][vpath_level(s->vpath)];
	bool may_clear = op->call.reply->from_peer && *attempts == 0 &&
			 !(was_unknown(op, s) && reply_is_rejection(op->call.reply));
	enum inspect_depth depth = may_clear ? INSPECT_PROBE_FUSE : INSPECT_MOUNTS;

	if (!is_inspected(s->vpath, depth))
		return then(inspect(op, s->vpath, depth), STEP_AGAIN);
	if (!may_clear || vpath_health(s->vpath, vpath_view(s->vpath)) != MOUNT_DEAD)
		return STEP_NEXT;
	++*attempts;
	return then(clear_dead_mount(op, s->drive, s->vpath), STEP_DONE);
}

/* For a final failure that leaves nothing mounted. Some plugins fail for ever on a path that is not
 * mounted; but a failed unstage may also have left a device in use, and a detach may follow. */
static bool may_overlook_failure(const struct op *op, const struct teardown *s)
{
	bool is_staging = s->vpath->kind == VPATH_STAGING;

	if (op->node->settings->unmounted_ok || op->forced)
		return true;
	/* The plugin would have taken the caller's call, had nssup's own not come first. */
	if (s->requested)
		return node_took_down(op->node, s->vpath) ||
		       (is_staging && op->node->roots.preset->never_unstages);
	return !is_staging || !s->stays_down || !s->vpath->state.established ||
	       s->phase_before == PHASE_DOWN || op->call.reply->code == GRPC_NOT_FOUND;
}

/* Holds the plugin's word against the kernel's. Fills op->err unless both say that it is down. */
static bool has_succeeded(struct op *op, const struct teardown *s)
{
	const struct volume_path *vpath = s->vpath;
	const struct mount_view *view = vpath_view(vpath);

	if (reply_check(op) < 0) {
		if (view->count > 0 || reply_is_uncertain(op->call.reply) ||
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
	if (!s->requested && op->call.reply->code == GRPC_OK)
		node_note_taken_down(op->node, vpath);
	state_change(&vpath->state, EVENT_DOWN);
	if (wanted)
		state_change(&vpath->state, EVENT_WANTED);
	vpath->record.ownership = OWNERSHIP_SETTLED;
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
}

static int record_result(struct op *op)
{
	struct teardown *s = op_state(op);
	bool success = has_succeeded(op, s);
	bool gone = op->call.reply->code == GRPC_NOT_FOUND && vpath_view(s->vpath)->count == 0;

	/* The call that timed out may yet mount, so recovery is to repeat this one. */
	if (success && s->vpath->observed.overdue && s->stays_down)
		op->unsettled = s->drive->halted = true;
	else if (success || gone || was_unknown(op, s))
		record_down(op, s);
	if (s->requested)
		reply_keep_for_caller(op, !success);
	return success ? STEP_NEXT : -1;
}

/* NodeUnstageVolume and NodeUnpublishVolume alike. */
static const struct sequence teardown = {
	.steps = {
		record_intent,
		send_request,
		clear_if_dead,
		record_result,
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
