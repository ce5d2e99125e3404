#include "supervisor/volume/steps.h"

#include "nsutil/log.h"
#include "supervisor/checkpoint/checkpoint.h"
#include "supervisor/volume/compose.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/look.h"

static void record_down(struct op *op, struct site *site)
{
	bool rises_again = (int)op->goal > (int)site->level && site->wanted;

	if (site->level == LEVEL_STAGE && site->mount_count > 0)
		node_note_unstaged(op->node, site);
	site_give_up(site);
	site->wanted = rises_again;
	site->ownership = OWNERSHIP_SETTLED;
	checkpoint_note_volume(&op->node->ledger, op->volume, STORE_TEARDOWN);
}

static void explain(struct op *op, const struct site *site)
{
	if (op->reply->code == GRPC_OK)
		err_fill(&op->err, ERR_PENDING, 0,
			 "the plugin answered OK, but '%s%s' is still mounted", site->path,
			 site->seen->view.stacks[0].below);
	else
		op_explain_reply(op, request_layouts[site->level].lower_method);
}

/* Its caller named a path that the ledger did not know. */
static bool is_stranger(const struct op *op, const struct site *site)
{
	return op->phase_before == PHASE_DOWN && !site->established && !op->volume->managed;
}

/* For a final failure that leaves nothing mounted. Some plugins fail for ever on a path that is not
 * mounted; but a failed unstage may also have left a device in use, and a detach may follow. */
static bool may_overlook_failure(const struct op *op, const struct site *site)
{
	if (op->node->settings->unmounted_ok || op->forced)
		return true;
	/* An orchestrator that never unstages may do so after nssup has done it. */
	if (drive_has_request(op, false))
		return site->level == LEVEL_STAGE && op->node->roots.preset->never_unstages;
	return site->level == LEVEL_PUBLISH || op->goal > NODE_READY || !site->established ||
	       op->phase_before == PHASE_DOWN || op->reply->code == GRPC_NOT_FOUND;
}

static void judge(struct op *op)
{
	struct site *site = op->site;
	bool ok = op->reply->code == GRPC_OK, mounted = site->seen->view.count > 0;
	bool final = !ok && !mounted && !reply_is_uncertain(op->reply);
	bool success = ok ? !mounted : final && may_overlook_failure(op, site);

	if (!ok || mounted)
		explain(op, site);
	if (ok && mounted)
		success = op_guard_waived(op);
	else if (success && !ok)
		log_warn("volume '%s': nothing is mounted at '%s', so going on though %s",
			 volume_label(op->volume), site->path, op->err.msg);
	else if (success)
		log_info("volume '%s': %s at '%s'", volume_label(op->volume),
			 site->level == LEVEL_STAGE ? "unstaged" : "unpublished", site->path);

	/* The call that timed out may yet mount, so recovery is to repeat this one. */
	bool lingers = success && site->overdue && (int)op->goal <= (int)site->level;
	if (!lingers &&
	    (success || is_stranger(op, site) || (final && op->reply->code == GRPC_NOT_FOUND)))
		record_down(op, site);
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
	struct site *site = op->site;
	bool may_clear = op->reply->from_peer &&
			 op->attempts[ACTION_CLEAR_DEAD][site->level] == 0 &&
			 !(is_stranger(op, site) && reply_is_rejection(op->reply));

	if (!look_at(op, site, may_clear ? LOOK_PROBE_FUSE : LOOK_MOUNTS, answered))
		return;
	/* Plugins that test a path with stat() cannot get past a dead mount. It holds no data. */
	if (may_clear && site_sight(site, &site->seen->view) == SIGHT_DEAD) {
		op->attempts[ACTION_CLEAR_DEAD][site->level]++;
		step_clear_dead(op);
	} else {
		judge(op);
	}
}

void step_lower(struct op *op)
{
	struct site *site = op->site;

	compose_lower(op);
	if (site->seen->view.count > 0)
		site->overdue = false;
	op->phase_before = site->phase;
	if ((int)op->goal <= (int)site->level)
		site->wanted = false;
	if (site->phase != PHASE_FALLING || op->volume->unsaved) {
		site->phase = PHASE_FALLING;
		checkpoint_note_volume(&op->node->ledger, op->volume, STORE_TEARDOWN);
	}
	look_again(site);
	op_call(op, request_layouts[site->level].lower_method,
		drive_has_request(op, false) ? op->metadata : NULL, answered);
}
