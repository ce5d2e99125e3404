#include "supervisor/volume/steps.h"

#include <string.h>

#include "nsutil/log.h"
#include "supervisor/checkpoint/checkpoint.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/look.h"

static void compose(struct op *op, const struct site *site)
{
	/* The plugin may know the path only as its caller spelled it. */
	struct wire_span path =
		wire_find(wire_buffer_span(&site->request), request_layouts[site->level].path);

	wire_buffer_free(&op->outgoing);
	if (drive_has_request(op, false)) {
		wire_append(&op->outgoing, op->request->message.data, op->request->message.size);
		return;
	}
	if (path.size == 0)
		path = WIRE_SPAN(site->path, strlen(site->path));
	wire_put_bytes(&op->outgoing, REQUEST_ID_FIELD, op->volume->id, strlen(op->volume->id));
	wire_put_bytes(&op->outgoing, REQUEST_LOWER_PATH_FIELD, path.data, path.size);
}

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
	if (op->reply->code == GRPC_OK) {
		err_fill(&op->err, ERR_PENDING, 0,
			 "the plugin answered OK, but '%s%s' is still mounted", site->path,
			 site->seen->view.stacks[0].below);
		return;
	}
	/* It may quote the mount's options, which the request that made the mount has. */
	const struct wire_buffer *request =
		site->secret_request.size > 0 ? &site->secret_request : &site->request;
	wire_buffer_set(&op->outgoing, wire_buffer_span(request));
	op_explain_reply(op, request_layouts[site->level].lower_method, site->level);
}

static void judge(struct op *op)
{
	struct site *site = op->site;
	const struct grpc_reply *reply = op->reply;
	bool own = drive_has_request(op, false), mounted = site->seen->view.count > 0;
	bool ok = reply->code == GRPC_OK;
	/* Some plugins fail for ever on a path that is not mounted, as after a reboot. */
	bool hopeless = !ok && !mounted && !reply_is_uncertain(reply);
	bool done_for_it = site->level == LEVEL_STAGE && op->node->roots.preset->never_unstages;
	bool success = ok ? !mounted
			  : hopeless && (!own || done_for_it || op->node->settings->unmounted_ok);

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

	bool stranger =
		op->phase_before == PHASE_DOWN && !site->established && !op->volume->managed;
	if (success || stranger || (hopeless && reply->code == GRPC_NOT_FOUND))
		record_down(op, site);
	if (own) {
		op->delivered = true;
		op->relay = !ok && !success && reply->from_peer;
		grpc_reply_free(op->answer);
		op->answer = op->reply;
		op->reply = NULL;
	}
	(success ? drive : op_fail)(op);
}

static void answered(struct op *op)
{
	struct site *site = op->site;
	bool may_clear = op->reply->from_peer && op->attempts[ACTION_CLEAR_DEAD][site->level] == 0;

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

	compose(op, site);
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
