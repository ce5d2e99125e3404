#include "supervisor/api/csi/quirks.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/log.h"
#include "nsutil/path.h"
#include "proto/csi.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/inspect.h"

static const struct preset *preset_of(const struct op *op)
{
	return op->node->roots.preset;
}

static void answer_probe(struct grpc_call *call, struct wire_span request, void *arg)
{
	(void)request, (void)arg;
	Csi__V1__ProbeResponse response = CSI__V1__PROBE_RESPONSE__INIT;
	Csi__V1__BoolValue ready = CSI__V1__BOOL_VALUE__INIT;
	uint8_t message[8];

	ready.value = true;
	response.ready = &ready;
	grpc_call_respond(call,
			  WIRE_SPAN(message, csi__v1__probe_response__pack(&response, message)));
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
	struct request *given = op->caller.request;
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
	op->caller.request = request_new(LEVEL_PUBLISH, true, wire_buffer_span(&whole),
					 op->node->settings, link_facts(op->node->link), e);
	request_free(given);
	return op->caller.request ? 0 : -1;
}

/* Nomad has named a staging path without the volume's namespace, where nothing is mounted. */
void quirks_complete_expand(struct op *op)
{
	struct wire_buffer *request = &op->call.message;
	struct wire_span message = wire_buffer_span(request), id = wire_find(message, REQUEST_ID);
	struct wire_span given = wire_find(message, EXPAND_STAGING_PATH);
	const struct volume_path *vpath =
		find_named_path(op->node, id, wire_find(message, EXPAND_PATH));

	if (given.size == 0 || !vpath || find_named_path(op->node, id, given))
		return;
	if (vpath->kind != VPATH_STAGING && !(vpath = vpath_staging(&op->node->volumes, vpath)))
		return;

	/* The plugin may know the path only as its caller spelled it. */
	struct wire_span recorded = wire_find(wire_buffer_span(&vpath->record.request),
					      request_layouts[LEVEL_STAGE].path);
	if (recorded.size == 0)
		recorded = WIRE_SPAN(vpath->path, strlen(vpath->path));
	log_info("volume '%s': expanding it at its staging path '%s', as the request names another",
		 volume_label(vpath->volume), vpath->path);
	wire_put_bytes(request, EXPAND_STAGING_PATH, recorded.data, recorded.size);
}

int quirks_supply_stage(struct op *op, struct volume_path *staging)
{
	const struct request *request = op->caller.request;
	AUTO_CSI Csi__V1__NodePublishVolumeRequest *publish =
		csi_unpack(&csi__v1__node_publish_volume_request__descriptor,
			   wire_buffer_span(&request->message), &op->err);
	AUTO_WIRE struct wire_buffer stage = { 0 };

	if (!publish)
		return -1;
	log_info("volume '%s': staging it, since its caller has not", volume_label(op->volume));
	request_put_stage(&stage, publish);
	staging->record.traits = request->traits;
	wire_buffer_free(&staging->record.request);
	if (stage.failed ||
	    request_without_secrets(&staging->record.request, LEVEL_STAGE,
				    wire_buffer_span(&stage)) < 0 ||
	    (request->traits.had_secrets &&
	     wire_buffer_set(&staging->secret_request, wire_buffer_span(&stage)) < 0))
		return err_nomem(&op->err);
	return STEP_NEXT;
}

void quirks_note_answer(const struct volume_call *vc, bool heard)
{
	const struct request *request = vc->op.caller.request;

	if (preset_of(&vc->op)->short_deadline && request && request->is_setup &&
	    (!heard || request->level == LEVEL_PUBLISH))
		vc->op.volume->caller_starts_over = !heard;
}

int quirks_skip_repeat(struct op *op)
{
	const struct volume_path *vpath = op->caller.vpath;
	uint32_t field = request_layouts[vpath_level(vpath)].capability;
	AUTO_WIRE struct wire_buffer before = { 0 };
	AUTO_WIRE struct wire_buffer now = { 0 };

	csi_merge(&before, wire_buffer_span(&vpath->record.request), field);
	csi_merge(&now, wire_buffer_span(&op->caller.request->message), field);
	if (op->volume->caller_starts_over && vpath->state.phase == PHASE_UP &&
	    vpath->state.wanted && vpath_health(vpath, vpath_view(vpath)) == MOUNT_OK &&
	    now.size > 0 && !now.failed &&
	    wire_span_equal(wire_buffer_span(&before), wire_buffer_span(&now)))
		op->caller.delivered = true;
	return STEP_NEXT;
}

/* A target that was adopted may not know its staging path. */
static bool serves_another(const struct volume_path *staging, const struct volume_path *target)
{
	const struct volume_path *other;

	TAILQ_FOREACH(other, &staging->volume->paths, entry)
		if (other != target && other->kind == VPATH_TARGET && vpath_is_known(other) &&
		    (!other->record.staging_path || vpath_is_target_of(other, staging)))
			return true;
	return false;
}

static bool unstages_itself(const struct op *op)
{
	return preset_of(op)->never_unstages && !op->volume->managed;
}

/* Whether it is a staging path that is to go with the target that is being unpublished. */
static bool goes_with_target(const struct op *op, const struct volume_path *vpath)
{
	return unstages_itself(op) && vpath->kind == VPATH_STAGING && vpath_is_known(vpath) &&
	       !serves_another(vpath, op->caller.vpath);
}

/* A volume may be staged though the checkpoint does not say so. */
int quirks_adopt_staging(struct op *op)
{
	struct volume_table *volumes = &op->node->volumes;
	char path[PATH_MAX];

	if (!unstages_itself(op) || !usual_staging_path(op->node, op->caller.request->path, path))
		return STEP_NEXT;

	struct volume_path *vpath = volume_find_path(volumes, op->volume, VPATH_STAGING, path);
	if (vpath ? vpath_is_known(vpath)
		  : vpath_around(volumes, path) || vpath_within(volumes, path))
		return STEP_NEXT;
	if (!vpath && !(vpath = vpath_new(volumes, op->volume, VPATH_STAGING, path)))
		return err_nomem(&op->err);
	if (!is_inspected(vpath, INSPECT_MOUNTS))
		return then(inspect(op, vpath, INSPECT_MOUNTS), STEP_AGAIN);
	return vpath_view(vpath)->count > 0 ? vpath_adopt(vpath, vpath_view(vpath), &op->err)
					    : STEP_NEXT;
}

int quirks_plan_unstage(struct op *op)
{
	const struct volume_path *target = op->caller.vpath;
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry) {
		if (!goes_with_target(op, vpath))
			continue;
		/* Only the unstage is left of an earlier call, and some plugins refuse a repeat. */
		if (vpath->state.phase == PHASE_TEARDOWN && !vpath_is_known(target) &&
		    vpath_view(target)->count == 0)
			op->caller.delivered = true;
		/* After a reboot nothing is mounted, but the plugin has its notes to clear. */
		if (vpath->state.phase == PHASE_DOWN)
			state_change(&vpath->state, EVENT_TEARDOWN_BEGUN);
		state_change(&vpath->state, EVENT_UNWANTED);
		op->volume->unsaved = true;
	}
	return STEP_NEXT;
}

/* An unstage that follows a stage that timed out is left for recovery to repeat. */
int quirks_unstage(struct op *op)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (goes_with_target(op, vpath) && !vpath->state.wanted &&
		    !(op->unsettled && vpath->observed.overdue))
			return then(drive_down(op, vpath), STEP_AGAIN);
	return STEP_NEXT;
}

void quirks_keep_staged(struct op *op, struct volume_path *staging)
{
	if (!preset_of(op)->never_unstages || !staging || staging->state.phase != PHASE_UP ||
	    staging->state.wanted)
		return;
	state_change(&staging->state, EVENT_WANTED);
	op->volume->unsaved = true;
}
