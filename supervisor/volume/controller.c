#include <string.h>

#include "nsutil/log.h"
#include "proto/csi.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/managed.h"
#include "supervisor/volume/request/entries.h"
#include "supervisor/volume/request/keys.h"
#include "supervisor/volume/steps.h"

/* Fails the operation unless the plugin answered OK. */
static bool answered_ok(struct op *op, const char *method)
{
	if (op->reply->code == GRPC_OK)
		return true;
	op_explain_reply(op, method);
	op_fail(op);
	return false;
}

static void save_and_go_on(struct op *op, unsigned flags, op_fn *next)
{
	if (checkpoint_save_volume(&op->node->volumes, op->volume, flags, &op->err) < 0)
		op_fail(op);
	else
		next(op);
}

static void call_with_secrets(struct op *op, const char *method, uint32_t field, op_fn *next)
{
	if (managed_put_secrets(op, field) < 0)
		op_fail(op);
	else
		op_call(op, method, NULL, next);
}

static void ask_node_info(struct op *op, op_fn *next)
{
	wire_buffer_free(&op->outgoing);
	op_call(op, CSI_NODE_GET_INFO, NULL, next);
}

static void begin_request(struct op *op)
{
	const char *node_id = op->volume->managed->node_id;

	wire_buffer_free(&op->outgoing);
	wire_put_bytes(&op->outgoing, REQUEST_ID, op->volume->id, strlen(op->volume->id));
	if (node_id)
		wire_put_bytes(&op->outgoing, ATTACH_NODE_ID, node_id, strlen(node_id));
}

static int take_volume(struct op *op)
{
	struct managed *managed = op->volume->managed;
	AUTO_WIRE struct wire_buffer merged = { 0 };

	csi_merge(&merged, wire_buffer_span(&op->reply->message), CREATED_VOLUME);
	if (merged.failed)
		return err_nomem(&op->err);

	struct wire_span volume = wire_buffer_span(&merged);
	struct wire_span id_bytes = wire_find(volume, VOLUME_ID);
	AUTO_FREE char *id = strndup((const char *)id_bytes.data, id_bytes.size);
	AUTO_WIRE struct wire_buffer context = { 0 };

	if (id && (!*id || strlen(id) != id_bytes.size || id_bytes.size > REQUEST_ID_MAX))
		return err_set(&op->err, ERR_STATE, 0, "the plugin gave it no usable id");
	if (id && volume_by_id(&op->node->volumes, id))
		return err_set(&op->err, ERR_CONFLICT, 0, "its id '%s' is in use on this node", id);

	/* The user's entries come last, and so win. */
	entries_copy(&context, ENTRIES_FIELD, volume, VOLUME_CONTEXT);
	wire_append(&context, managed->context.data, managed->context.size);
	if (!id || context.failed ||
	    wire_buffer_set(&managed->context, wire_buffer_span(&context)) ||
	    volume_set_id(&op->node->volumes, op->volume, id) < 0)
		return err_nomem(&op->err);
	log_info("volume '%s': created with id '%s'", op->volume->name, id);
	return 0;
}

static void created(struct op *op)
{
	bool rejected = op->reply->from_peer && reply_is_rejection(op->reply);

	if (!answered_ok(op, CSI_CREATE_VOLUME)) {
		if (rejected) {
			volume_unmanage(op->volume);
			checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
		}
	} else if (take_volume(op) < 0) {
		op_fail(op);
	} else {
		save_and_go_on(op, STORE_NEW_WORK, op->after_controller);
	}
}

static void create_here(struct op *op)
{
	const struct wire_buffer *request = &op->volume->managed->create_request;
	AUTO_WIRE struct wire_buffer topology = { 0 };
	AUTO_WIRE struct wire_buffer requirement = { 0 };

	if (op->reply->code != GRPC_UNIMPLEMENTED && !answered_ok(op, CSI_NODE_GET_INFO))
		return;
	wire_append(&op->outgoing, request->data, request->size);
	csi_merge(&topology, wire_buffer_span(&op->reply->message), INFO_TOPOLOGY);
	op->outgoing.failed = op->outgoing.failed || topology.failed;
	/* A zonal disk must be made where this node can reach it. */
	if (topology.size > 0) {
		wire_put_bytes(&requirement, TOPOLOGY_REQUISITE, topology.data, topology.size);
		wire_put_nested(&op->outgoing, CREATE_TOPOLOGY, &requirement);
	}
	call_with_secrets(op, CSI_CREATE_VOLUME, CREATE_SECRETS, created);
}

void controller_create(struct op *op, op_fn *next)
{
	op->after_controller = next;
	ask_node_info(op, create_here);
}

static void forget(struct op *op)
{
	volume_unmanage(op->volume);
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	op->after_controller(op);
}

static void deleted(struct op *op)
{
	if (!answered_ok(op, CSI_DELETE_VOLUME))
		return;
	log_info("volume '%s': deleted", op->volume->name);
	forget(op);
}

void controller_delete(struct op *op, op_fn *next)
{
	struct managed *managed = op->volume->managed;

	op->after_controller = next;
	if (managed->imported) {
		log_info("volume '%s': forgotten, but not deleted, since nssup did not create it",
			 op->volume->name);
		forget(op);
		return;
	}
	free(managed->node_id);
	managed->node_id = NULL;
	begin_request(op);
	call_with_secrets(op, CSI_DELETE_VOLUME, DELETE_SECRETS, deleted);
}

static void attached(struct op *op)
{
	struct managed *managed = op->volume->managed;

	if (!answered_ok(op, CSI_CONTROLLER_PUBLISH_VOLUME))
		return;
	wire_buffer_free(&managed->publish_context);
	entries_copy(&managed->publish_context, ENTRIES_FIELD,
		     wire_buffer_span(&op->reply->message), ATTACHED_CONTEXT);
	if (managed->publish_context.failed) {
		op_fail_nomem(op);
		return;
	}
	managed->attachment = PHASE_UP;
	save_and_go_on(op, STORE_NEW_WORK, drive);
}

static void send_attach(struct op *op)
{
	const struct request_layout *layout = &request_layouts[LEVEL_ATTACH];
	const struct managed *managed = op->volume->managed;
	AUTO_WIRE struct wire_buffer context = { 0 };

	if (wire_drop_entries(&context, wire_buffer_span(&managed->context), ENTRIES_FIELD,
			      keys_is_ours, NULL) < 0) {
		op_fail_nomem(op);
		return;
	}
	begin_request(op);
	wire_put_bytes(&op->outgoing, layout->capability, managed->capability.data,
		       managed->capability.size);
	entries_copy(&op->outgoing, layout->context, wire_buffer_span(&context), ENTRIES_FIELD);
	call_with_secrets(op, layout->setup_method, layout->secrets, attached);
}

static void attach_here(struct op *op)
{
	struct managed *managed = op->volume->managed;
	struct wire_span node_id = wire_find(wire_buffer_span(&op->reply->message), INFO_NODE_ID);

	if (!answered_ok(op, CSI_NODE_GET_INFO))
		return;
	/* A detach with no node id would detach the volume from every node. */
	if (node_id.size == 0 || node_id.data[0] == '\0') {
		op_fail_with(op, ERR_STATE, "the plugin gives this node no id");
		return;
	}
	free(managed->node_id);
	managed->node_id = strndup((const char *)node_id.data, node_id.size);
	if (!managed->node_id) {
		op_fail_nomem(op);
		return;
	}
	managed->attachment = PHASE_SETUP;
	save_and_go_on(op, STORE_NEW_WORK, send_attach);
}

void step_attach(struct op *op)
{
	ask_node_info(op, attach_here);
}

static void mark_detached(struct op *op)
{
	op->volume->managed->attachment = PHASE_DOWN;
	wire_buffer_free(&op->volume->managed->publish_context);
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	drive(op);
}

static void detached(struct op *op)
{
	if (op->reply->code == GRPC_NOT_FOUND || answered_ok(op, CSI_CONTROLLER_UNPUBLISH_VOLUME))
		mark_detached(op);
}

void step_detach(struct op *op)
{
	if (!op->volume->managed->node_id) {
		mark_detached(op);
		return;
	}
	op->volume->managed->attachment = PHASE_TEARDOWN;
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	begin_request(op);
	call_with_secrets(op, CSI_CONTROLLER_UNPUBLISH_VOLUME, DETACH_SECRETS, detached);
}
