#include "supervisor/api/csi/quirks.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/log.h"
#include "nsutil/path.h"
#include "proto/csi.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/request/entries.h"

static const struct preset *preset_of(const struct op *op)
{
	return op->node->roots.preset;
}

static void answer_probe(struct grpc_call *call, struct wire_span request, void *arg)
{
	(void)request, (void)arg;
	static const uint8_t ready[] = { 0x0a, 0x02, 0x08, 0x01 }; /* ready { value: true } */

	grpc_call_respond(call, WIRE_SPAN(ready, sizeof ready));
}

static void read_probe(struct grpc_call *call, void *arg)
{
	grpc_call_read(call, answer_probe, arg);
}

void quirks_route_probe(struct route *route, const struct node *node, struct router *router)
{
	*route = (struct route){ .method = CSI_PROBE, .handle = read_probe };
	if (node->roots.preset->probes_once)
		router_add(router, route);
}

/* Swarm gives a volume's staging path and its target the same last name. False if the plugin does
 * not stage, or there is no such path. */
static bool usual_staging_path(const struct node *node, struct wire_span target,
			       char path[PATH_MAX])
{
	const struct root *root = roots_first(&node->roots, LEVEL_STAGE);
	char clean[PATH_MAX], given[PATH_MAX];
	struct err e;

	return root && link_facts(node->link)->stage &&
	       path_clean(clean, (const char *)target.data, target.size, &e) == 0 &&
	       snprintf(given, PATH_MAX, "%s/%s", root->name, path_last_name(clean)) < PATH_MAX &&
	       roots_match(&node->roots, LEVEL_STAGE, WIRE_SPAN(given, strlen(given)), path, &e) ==
		       0;
}

int quirks_complete_request(struct volume_call *vc, struct wire_span message, struct err *e)
{
	const struct request_layout *layout = &request_layouts[LEVEL_PUBLISH];
	struct op *op = &vc->op;
	struct request *given = op->request;
	AUTO_WIRE struct wire_buffer whole = { 0 };
	char staging[PATH_MAX];

	if (!given || given->level != LEVEL_PUBLISH || !given->is_setup || !given->complete)
		return 0;

	bool reader = preset_of(op)->drops_read_only && given->traits.read_only;
	vc->staging_supplied = preset_of(op)->probes_once && given->staging_path.size == 0 &&
			       !given->traits.ephemeral &&
			       usual_staging_path(op->node, given->path, staging);
	if (!reader && !vc->staging_supplied)
		return 0;
	/* Of two fields with one number, the last counts. */
	wire_append(&whole, message.data, message.size);
	if (reader)
		wire_put_varint(&whole, layout->read_only, 1);
	if (vc->staging_supplied)
		wire_put_bytes(&whole, layout->staging_path, staging, strlen(staging));
	if (whole.failed)
		return err_nomem(e);
	op->request = request_new(LEVEL_PUBLISH, true, wire_buffer_span(&whole), op->node->settings,
				  link_facts(op->node->link), e);
	request_free(given);
	return op->request ? 0 : -1;
}

bool quirks_supply_stage(struct op *op, struct volume_path *staging)
{
	const struct request_layout *from = &request_layouts[LEVEL_PUBLISH];
	const struct request_layout *to = &request_layouts[LEVEL_STAGE];
	const struct request *request = op->request;
	struct wire_span publish = wire_buffer_span(&request->message);
	AUTO_WIRE struct wire_buffer stage = { 0 };

	log_info("volume '%s': staging it, since its caller has not", volume_label(op->volume));
	wire_put_bytes(&stage, REQUEST_ID, request->volume_id.data, request->volume_id.size);
	entries_copy(&stage, REQUEST_PUBLISH_CONTEXT, publish, REQUEST_PUBLISH_CONTEXT);
	wire_put_bytes(&stage, to->path, request->staging_path.data, request->staging_path.size);
	entries_copy(&stage, to->capability, publish, from->capability);
	entries_copy(&stage, to->secrets, publish, from->secrets);
	entries_copy(&stage, to->context, publish, from->context);

	staging->traits = request->traits;
	wire_buffer_free(&staging->request);
	if (stage.failed ||
	    request_without_secrets(&staging->request, LEVEL_STAGE, wire_buffer_span(&stage)) < 0 ||
	    (request->traits.had_secrets &&
	     wire_buffer_set(&staging->secret_request, wire_buffer_span(&stage)) < 0)) {
		op_fail_nomem(op);
		return false;
	}
	return true;
}

void quirks_note_hearing(const struct volume_call *vc, bool heard)
{
	const struct request *request = vc->op.request;

	if (preset_of(&vc->op)->short_deadline && request && request->is_setup &&
	    (!heard || request->level == LEVEL_PUBLISH))
		vc->op.volume->caller_starts_over = !heard;
}

void quirks_skip_repeat(struct op *op, const struct volume_path *vpath)
{
	uint32_t field = request_layouts[vpath->level].capability;
	AUTO_WIRE struct wire_buffer before = { 0 };
	AUTO_WIRE struct wire_buffer now = { 0 };

	csi_merge(&before, wire_buffer_span(&vpath->request), field);
	csi_merge(&now, wire_buffer_span(&op->request->message), field);
	if (op->volume->caller_starts_over && vpath->phase == PHASE_UP && vpath->wanted &&
	    vpath_health(vpath, &vpath->seen->view) == MOUNT_OK && before.size == now.size &&
	    now.size > 0 && !now.failed && memcmp(before.data, now.data, now.size) == 0)
		op->delivered = true;
}

/* A target that was adopted may not know its staging path. */
static bool serves_another(const struct volume_path *staging, const struct volume_path *target)
{
	const struct volume_path *other;

	TAILQ_FOREACH(other, &staging->volume->paths, entry)
		if (other != target && other->level == LEVEL_PUBLISH && !other->stands_for &&
		    vpath_is_known(other) &&
		    (!other->staging_path || vpath_is_target_of(other, staging)))
			return true;
	return false;
}

static bool ends_with(const struct volume_path *vpath, const struct volume_path *target)
{
	return vpath->level == LEVEL_STAGE && vpath_is_known(vpath) &&
	       !serves_another(vpath, target);
}

static void pay_unstage(struct op *op)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (!op->failed && ends_with(vpath, op->requested)) {
			drive_unstage(op, vpath, pay_unstage);
			return;
		}
	volume_call_arrived(op);
}

/* A volume may be staged though the checkpoint does not say so. False if it has taken control. */
static bool find_unrecorded_staging(struct op *op)
{
	struct volume_table *volumes = &op->node->volumes;
	char path[PATH_MAX];

	if (!usual_staging_path(op->node, op->request->path, path))
		return true;

	struct volume_path *vpath = volume_find_path(volumes, op->volume, LEVEL_STAGE, path);
	if (vpath ? vpath_is_known(vpath)
		  : vpath_around(volumes, path) || vpath_within(volumes, path))
		return true;
	if (!vpath && !(vpath = vpath_new(volumes, op->volume, LEVEL_STAGE, path))) {
		op_fail_nomem(op);
		return false;
	}
	if (!look_at(op, vpath, LOOK_MOUNTS, volume_call_admit))
		return false;
	if (vpath->seen->view.count == 0 || vpath_adopt(vpath, &vpath->seen->view, &op->err) == 0)
		return true;
	op_fail(op);
	return false;
}

void quirks_unpublish(struct op *op, struct volume_path *target)
{
	struct volume_path *vpath;

	if (!preset_of(op)->never_unstages || op->volume->managed) {
		drive_to(op, NULL, target, VOL_READY, volume_call_arrived);
		return;
	}
	if (!find_unrecorded_staging(op))
		return;
	TAILQ_FOREACH(vpath, &op->volume->paths, entry) {
		if (!ends_with(vpath, target))
			continue;
		/* Only the unstage is left of an earlier call, and some plugins refuse a repeat. */
		if (vpath->phase == PHASE_TEARDOWN && !vpath_is_known(target) &&
		    target->seen->view.count == 0)
			op->delivered = true;
		/* After a reboot nothing is mounted, but the plugin has its notes to clear. */
		if (vpath->phase == PHASE_DOWN)
			vpath->phase = PHASE_TEARDOWN;
		vpath->wanted = false;
		op->volume->unsaved = true;
	}
	drive_to(op, NULL, target, VOL_READY, pay_unstage);
}

void quirks_keep_staged(struct op *op, struct volume_path *staging)
{
	if (!preset_of(op)->never_unstages || !staging || staging->phase != PHASE_UP ||
	    staging->wanted)
		return;
	staging->wanted = true;
	op->volume->unsaved = true;
}
