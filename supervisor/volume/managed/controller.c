#include <string.h>

#include "nsutil/log.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/call.h"
#include "supervisor/volume/managed/managed.h"
#include "supervisor/volume/request/keys.h"

int controller_send(struct op *op, const char *method, const ProtobufCMessage *request)
{
	wire_buffer_free(&op->call.message);
	wire_append_message(&op->call.message, request);
	return call_controller(op, method);
}

void *controller_reply(struct op *op, const ProtobufCMessageDescriptor *type)
{
	void *reply = csi_unpack(type, wire_buffer_span(&op->call.reply->message), &op->err);

	if (!reply) {
		op->err.kind = ERR_STATE;
		err_prepend(&op->err, "the plugin's answer cannot be read");
	}
	return reply;
}

static int save(struct op *op)
{
	return checkpoint_save_volume(&op->node->volumes, op->volume, STORE_NEW_WORK, &op->err);
}

static int unmanage(struct op *op)
{
	volume_unmanage(op->volume);
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	return STEP_NEXT;
}

static int ask_node_info(struct op *op)
{
	return controller_send(op, CSI_NODE_GET_INFO, &((Csi__V1__Empty)CSI__V1__EMPTY__INIT).base);
}

static int send_create(struct op *op)
{
	Csi__V1__TopologyRequirement topology = CSI__V1__TOPOLOGY_REQUIREMENT__INIT;
	AUTO_MANAGED_FIELDS struct managed_fields fields = { 0 };

	if (op->call.reply->code != GRPC_UNIMPLEMENTED && reply_check(op) < 0)
		return -1;

	AUTO_CSI Csi__V1__NodeGetInfoResponse *info =
		controller_reply(op, &csi__v1__node_get_info_response__descriptor);
	AUTO_CSI Csi__V1__CreateVolumeRequest *recorded =
		csi_unpack(&csi__v1__create_volume_request__descriptor,
			   wire_buffer_span(&op->volume->managed->create_request), &op->err);
	if (!info || !recorded || managed_fields_decode(op, &fields) < 0)
		return -1;

	Csi__V1__CreateVolumeRequest request = *recorded;
	CSI_BORROW(&request, secrets, fields.secrets, entries);
	/* A zonal disk must be made where this node can reach it. */
	if (info->accessible_topology && info->accessible_topology->n_segments > 0) {
		topology.requisite = &info->accessible_topology;
		topology.n_requisite = 1;
		request.accessibility_requirements = &topology;
	}
	return controller_send(op, CSI_CREATE_VOLUME, &request.base);
}

/* A plugin may answer a wrong parameter with INTERNAL, which also leaves open whether it has made
 * something. So the name stays, for a corrected create or a delete, and recovery leaves it alone.
 */
static int check_created(struct op *op)
{
	struct managed *managed = op->volume->managed;

	if (reply_check(op) == 0 || reply_is_uncertain(op->call.reply))
		return op->call.reply->code == GRPC_OK ? STEP_NEXT : -1;
	if (managed->goal == GOAL_DELETED) {
		log_warn("volume '%s': forgotten, since it cannot be found: %s", op->volume->name,
			 op->err.msg);
		return then(unmanage(op), STEP_DONE);
	}
	if (reply_is_rejection(op->call.reply))
		return then(unmanage(op), -1);
	managed->create_failed = op->volume->unsaved = true;
	return -1;
}

static int take_volume(struct op *op)
{
	struct managed *managed = op->volume->managed;
	AUTO_CSI Csi__V1__CreateVolumeResponse *reply =
		controller_reply(op, &csi__v1__create_volume_response__descriptor);
	Csi__V1__Map from_plugin = CSI__V1__MAP__INIT;
	AUTO_WIRE struct wire_buffer context = { 0 };

	if (!reply)
		return -1;

	ProtobufCBinaryData bytes = reply->volume ? reply->volume->volume_id : csi_bytes(NULL);
	if (!reply->volume || bytes.len == 0 || bytes.len > REQUEST_ID_MAX ||
	    memchr(bytes.data, '\0', bytes.len))
		return err_set(&op->err, ERR_STATE, 0, "the plugin gave it no usable id");

	AUTO_FREE char *id = strndup((const char *)bytes.data, bytes.len);
	if (volume_by_id(&op->node->volumes, id))
		return err_set(&op->err, ERR_CONFLICT, 0, "its id '%s' is in use on this node", id);
	CSI_BORROW(&from_plugin, entries, reply->volume, volume_context);
	wire_append_message(&context, &from_plugin.base);
	/* The user's entries come last, and so win. */
	wire_append(&context, managed->context.data, managed->context.size);
	if (!id || context.failed ||
	    wire_buffer_set(&managed->context, wire_buffer_span(&context)) < 0 ||
	    volume_set_id(&op->node->volumes, op->volume, id) < 0)
		return err_nomem(&op->err);
	managed->size = reply->volume->capacity_bytes;
	log_info("volume '%s': created with id '%s'", op->volume->name, id);
	return STEP_NEXT;
}

int controller_create(struct op *op)
{
	static const struct sequence create = {
		.steps = { ask_node_info, send_create, check_created, take_volume, save },
	};

	return op_push(op, &create, NULL, 0);
}

static int send_delete(struct op *op)
{
	Csi__V1__DeleteVolumeRequest request = CSI__V1__DELETE_VOLUME_REQUEST__INIT;
	AUTO_MANAGED_FIELDS struct managed_fields fields = { 0 };

	if (managed_fields_decode(op, &fields) < 0)
		return -1;
	request.volume_id = csi_bytes(op->volume->id);
	CSI_BORROW(&request, secrets, fields.secrets, entries);
	return controller_send(op, CSI_DELETE_VOLUME, &request.base);
}

static int note_deleted(struct op *op)
{
	log_info("volume '%s': deleted", op->volume->name);
	return unmanage(op);
}

int controller_delete(struct op *op)
{
	static const struct sequence deletion = { .steps = { send_delete, reply_check,
							     note_deleted } };

	if (!op->volume->managed->imported)
		return op_push(op, &deletion, NULL, 0);
	log_info("volume '%s': forgotten, but not deleted, since nssup did not create it",
		 op->volume->name);
	return unmanage(op);
}

int controller_note_attachment(struct op *op, enum state_event event)
{
	struct managed *managed = op->volume->managed;

	state_change(&managed->attachment, event);
	if (event == EVENT_DOWN)
		wire_buffer_free(&managed->publish_context);
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	return STEP_NEXT;
}

static int take_node_id(struct op *op)
{
	struct managed *managed = op->volume->managed;
	AUTO_CSI Csi__V1__NodeGetInfoResponse *info =
		controller_reply(op, &csi__v1__node_get_info_response__descriptor);

	if (!info)
		return -1;
	/* A detach with no node id would detach the volume from every node. */
	if (!*info->node_id)
		return err_set(&op->err, ERR_STATE, 0, "the plugin gives this node no id");
	free(managed->node_id);
	managed->node_id = strdup(info->node_id);
	if (!managed->node_id)
		return err_nomem(&op->err);
	state_change(&managed->attachment, EVENT_SETUP_BEGUN);
	return STEP_NEXT;
}

static int send_attach(struct op *op)
{
	Csi__V1__ControllerPublishVolumeRequest request =
		CSI__V1__CONTROLLER_PUBLISH_VOLUME_REQUEST__INIT;
	AUTO_MANAGED_FIELDS struct managed_fields fields = { 0 };
	AUTO_WIRE struct wire_buffer whole = { 0 };

	if (managed_fields_decode(op, &fields) < 0)
		return -1;
	request.volume_id = csi_bytes(op->volume->id);
	request.node_id = op->volume->managed->node_id;
	request.volume_capability = fields.capability;
	CSI_BORROW(&request, volume_context, fields.context, entries);
	CSI_BORROW(&request, secrets, fields.secrets, entries);
	wire_append_message(&whole, &request.base);
	wire_buffer_free(&op->call.message);
	if (whole.failed || wire_drop_entries(&op->call.message, wire_buffer_span(&whole),
					      ATTACH_CONTEXT, keys_is_ours, NULL) < 0)
		return err_nomem(&op->err);
	return call_controller(op, CSI_CONTROLLER_PUBLISH_VOLUME);
}

static int take_publish_context(struct op *op)
{
	struct managed *managed = op->volume->managed;
	AUTO_CSI Csi__V1__ControllerPublishVolumeResponse *reply =
		controller_reply(op, &csi__v1__controller_publish_volume_response__descriptor);
	Csi__V1__Map context = CSI__V1__MAP__INIT;

	if (!reply)
		return -1;
	CSI_BORROW(&context, entries, reply, publish_context);
	wire_buffer_free(&managed->publish_context);
	wire_append_message(&managed->publish_context, &context.base);
	if (managed->publish_context.failed)
		return err_nomem(&op->err);
	state_change(&managed->attachment, EVENT_UP);
	return STEP_NEXT;
}

int controller_attach(struct op *op)
{
	static const struct sequence attach = {
		.steps = {
			ask_node_info,
			reply_check,
			take_node_id,
			save,
			send_attach,
			reply_check,
			take_publish_context,
			save,
		},
	};

	return op_push(op, &attach, NULL, 0);
}

static int record_detaching(struct op *op)
{
	return controller_note_attachment(op, EVENT_TEARDOWN_BEGUN);
}

static int send_detach(struct op *op)
{
	Csi__V1__ControllerUnpublishVolumeRequest request =
		CSI__V1__CONTROLLER_UNPUBLISH_VOLUME_REQUEST__INIT;
	AUTO_MANAGED_FIELDS struct managed_fields fields = { 0 };

	if (managed_fields_decode(op, &fields) < 0)
		return -1;
	request.volume_id = csi_bytes(op->volume->id);
	request.node_id = op->volume->managed->node_id;
	CSI_BORROW(&request, secrets, fields.secrets, entries);
	return controller_send(op, CSI_CONTROLLER_UNPUBLISH_VOLUME, &request.base);
}

static int record_detached(struct op *op)
{
	if (op->call.reply->code != GRPC_NOT_FOUND && reply_check(op) < 0)
		return -1;
	return controller_note_attachment(op, EVENT_DOWN);
}

int controller_detach(struct op *op)
{
	static const struct sequence detach = {
		.steps = { record_detaching, send_detach, record_detached },
	};

	if (!op->volume->managed->node_id)
		return controller_note_attachment(op, EVENT_DOWN);
	return op_push(op, &detach, NULL, 0);
}
