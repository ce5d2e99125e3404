#include "supervisor/volume/steps.h"

#include "nsutil/log.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/compose.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/inspect.h"

static void record_down(struct op *op, struct volume_path *vpath)
{
	bool rises_again = (int)op->goal > (int)vpath->level && vpath->wanted;

	if (vpath->level == LEVEL_STAGE && vpath->mount_count > 0)
		node_note_unstaged(op->node, vpath);
	vpath_give_up(vpath);
	vpath->wanted = rises_again;
	vpath->ownership = OWNERSHIP_SETTLED;
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
}

static void explain(struct op *op, const struct volume_path *vpath)
{
	if (op->reply->code == GRPC_OK)
		err_fill(&op->err, ERR_PENDING, 0,
			 "the plugin answered OK, but '%s%s' is still mounted", vpath->path,
			 vpath->seen->view.stacks[0].below);
	else
		op_explain_reply(op, request_layouts[vpath->level].teardown_method);
}

/* Its caller named a path that the volume table did not know. */
static bool is_stranger(const struct op *op, const struct volume_path *vpath)
{
	return op->phase_before == PHASE_DOWN && !vpath->established && !op->volume->managed;
}

/* For a final failure that leaves nothing mounted. Some plugins fail for ever on a path that is not
 * mounted; but a failed unstage may also have left a device in use, and a detach may follow. */
static bool may_overlook_failure(const struct op *op, const struct volume_path *vpath)
{
	if (op->node->settings->unmounted_ok || op->forced)
		return true;
	/* An orchestrator that never unstages may do so after nssup has done it. */
	if (drive_has_request(op, false))
		return vpath->level == LEVEL_STAGE && op->node->roots.preset->never_unstages;
	return vpath->level == LEVEL_PUBLISH || op->goal > NODE_READY || !vpath->established ||
	       op->phase_before == PHASE_DOWN || op->reply->code == GRPC_NOT_FOUND;
}

static void judge(struct op *op)
{
	struct volume_path *vpath = op->vpath;
	bool ok = op->reply->code == GRPC_OK, mounted = vpath->seen->view.count > 0;
	bool final = !ok && !mounted && !reply_is_uncertain(op->reply);
	bool success = ok ? !mounted : final && may_overlook_failure(op, vpath);

	if (!ok || mounted)
		explain(op, vpath);
	if (ok && mounted)
		success = op_guard_waived(op);
	else if (success && !ok)
		log_warn("volume '%s': nothing is mounted at '%s', so going on though %s",
			 volume_label(op->volume), vpath->path, op->err.msg);
	else if (success)
		log_info("volume '%s': %s at '%s'", volume_label(op->volume),
			 vpath->level == LEVEL_STAGE ? "unstaged" : "unpublished", vpath->path);

	/* The call that timed out may yet mount, so recovery is to repeat this one. */
	bool lingers = success && vpath->overdue && (int)op->goal <= (int)vpath->level;
	if (!lingers &&
	    (success || is_stranger(op, vpath) || (final && op->reply->code == GRPC_NOT_FOUND)))
		record_down(op, vpath);
	if (drive_has_request(op, false))
		op_keep_answer(op, !success);
	if (lingers) {
		op->unsettled = true;
		op_later(op, 0, op->arrived);
	} else {
		(success ? drive : op_fail)(op);
	}
}

static void answered(struct op *op)
{
	struct volume_path *vpath = op->vpath;
	bool may_clear = op->reply->from_peer &&
			 op->attempts[ACTION_CLEAR_DEAD][vpath->level] == 0 &&
			 !(is_stranger(op, vpath) && reply_is_rejection(op->reply));

	if (!look_at(op, vpath, may_clear ? LOOK_PROBE_FUSE : LOOK_MOUNTS, answered))
		return;
	/* Plugins that test a path with stat() cannot get past a dead mount. It holds no data. */
	if (may_clear && vpath_health(vpath, &vpath->seen->view) == MOUNT_DEAD) {
		op->attempts[ACTION_CLEAR_DEAD][vpath->level]++;
		step_clear_dead(op);
	} else {
		judge(op);
	}
}

void step_teardown(struct op *op)
{
	struct volume_path *vpath = op->vpath;

	compose_teardown(op);
	if (vpath->seen->view.count > 0)
		vpath->overdue = false;
	op->phase_before = vpath->phase;
	if ((int)op->goal <= (int)vpath->level)
		vpath->wanted = false;
	if (vpath->phase != PHASE_TEARDOWN || op->volume->unsaved) {
		vpath->phase = PHASE_TEARDOWN;
		checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	}
	look_again(vpath);
	op_call(op, request_layouts[vpath->level].teardown_method,
		drive_has_request(op, false) ? op->metadata : NULL, answered);
}
