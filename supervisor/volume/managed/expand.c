#include "nsutil/log.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/call.h"
#include "supervisor/volume/managed/managed.h"

int expand_want(struct op *op, int64_t size)
{
	const struct plugin_facts *facts = link_facts(op->node->link);
	struct managed *managed = op->volume->managed;

	if (size <= 0)
		return err_set(&op->err, ERR_INVALID, 0, "expand needs --size SIZE");
	if (!op->volume->id)
		return err_set(&op->err, ERR_STATE, 0, "it has not been created");
	if (!facts->controller_expand && !facts->expand)
		return err_set(&op->err, ERR_STATE, 0, "the plugin cannot expand volumes");
	if (size < managed->size)
		return err_set(&op->err, ERR_CONFLICT, 0,
			       "it has %lld bytes, and a volume cannot shrink",
			       (long long)managed->size);
	*(facts->controller_expand ? &managed->controller_size : &managed->node_size) = size;
	return 0;
}

static int save(struct op *op)
{
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	return STEP_NEXT;
}

static int send_to_controller(struct op *op)
{
	Csi__V1__ControllerExpandVolumeRequest request =
		CSI__V1__CONTROLLER_EXPAND_VOLUME_REQUEST__INIT;
	Csi__V1__CapacityRange capacity = CSI__V1__CAPACITY_RANGE__INIT;
	AUTO_MANAGED_FIELDS struct managed_fields fields = { 0 };

	if (managed_fields_decode(op, &fields) < 0)
		return -1;
	capacity.required_bytes = op->volume->managed->controller_size;
	request.volume_id = csi_bytes(op->volume->id);
	request.capacity_range = &capacity;
	request.volume_capability = fields.capability;
	CSI_BORROW(&request, secrets, fields.secrets, entries);
	return controller_send(op, CSI_CONTROLLER_EXPAND_VOLUME, &request.base);
}

static int take_capacity(struct op *op)
{
	struct managed *managed = op->volume->managed;
	AUTO_CSI Csi__V1__ControllerExpandVolumeResponse *reply =
		controller_reply(op, &csi__v1__controller_expand_volume_response__descriptor);

	if (!reply)
		return -1;
	managed->size =
		reply->capacity_bytes > 0 ? reply->capacity_bytes : managed->controller_size;
	/* A repeated call may no longer ask for what an earlier one left to the node. */
	if (link_facts(op->node->link)->expand &&
	    (reply->node_expansion_required || managed->node_size > 0))
		managed->node_size = managed->size;
	managed->controller_size = 0;
	log_info("volume '%s': expanded to %lld bytes", op->volume->name, (long long)managed->size);
	return save(op);
}

static int expand_disk(struct op *op)
{
	static const struct sequence disk = {
		.steps = { send_to_controller, reply_check, take_capacity },
	};

	return op->volume->managed->controller_size > 0 ? op_push(op, &disk, NULL, 0) : STEP_NEXT;
}

/* A filesystem does not grow through a read-only mount. */
static const struct volume_path *find_writable_target(const struct op *op)
{
	const struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (vpath->kind == VPATH_TARGET && vpath->state.phase == PHASE_UP &&
		    vpath->state.wanted && !vpath->record.asked_read_only &&
		    !vpath_is_busy(op, vpath))
			return vpath;
	return NULL;
}

static int send_to_node(struct op *op)
{
	Csi__V1__NodeExpandVolumeRequest request = CSI__V1__NODE_EXPAND_VOLUME_REQUEST__INIT;
	Csi__V1__CapacityRange capacity = CSI__V1__CAPACITY_RANGE__INIT;
	AUTO_MANAGED_FIELDS struct managed_fields fields = { 0 };
	const struct volume_path *target = find_writable_target(op);

	capacity.required_bytes = op->volume->managed->node_size;
	if (capacity.required_bytes == 0 || !target)
		return STEP_DONE;
	if (managed_fields_decode(op, &fields) < 0)
		return -1;
	request.volume_id = csi_bytes(op->volume->id);
	request.volume_path = csi_bytes(target->path);
	request.staging_target_path = csi_bytes(target->record.staging_path);
	request.capacity_range = &capacity;
	request.volume_capability = fields.capability;
	CSI_BORROW(&request, secrets, fields.secrets, entries);
	return controller_send(op, CSI_NODE_EXPAND_VOLUME, &request.base);
}

static int note_expanded(struct op *op)
{
	struct managed *managed = op->volume->managed;

	if (managed->node_size > managed->size)
		managed->size = managed->node_size;
	managed->node_size = 0;
	log_info("volume '%s': expanded on this node", op->volume->name);
	return save(op);
}

/* Whoever is told that the disk has not grown does not expect it to later. Once it has, its
 * filesystem stays due. */
static int on_failure(struct op *op)
{
	bool asked = *(bool *)op_state(op);

	if (asked) {
		op->volume->managed->controller_size = 0;
		return then(save(op), -1);
	}
	log_warn("volume '%s': going on though it cannot be expanded: %s", op->volume->name,
		 op->err.msg);
	return STEP_DONE;
}

int expand_if_due(struct op *op, bool asked)
{
	static const struct sequence expand = {
		.steps = { expand_disk, send_to_node, reply_check, note_expanded },
		.on_failure = on_failure,
	};

	return op_push(op, &expand, &asked, sizeof asked);
}
