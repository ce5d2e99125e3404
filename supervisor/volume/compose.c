#include "supervisor/volume/compose.h"

#include "nsutil/hash.h"
#include "proto/csi.h"
#include "proto/fields.h"
#include "supervisor/volume/request/entries.h"

bool is_requested(const struct op *op, const struct volume_path *vpath, bool is_setup)
{
	return op->caller.request && op->caller.vpath == vpath &&
	       op->caller.request->is_setup == is_setup;
}

bool vpath_has_secrets(const struct node *node, const struct volume_path *vpath,
		       struct wire_span offered)
{
	return !vpath->record.traits.had_secrets || vpath->secret_request.size > 0 ||
	       offered.size > 0 || node->secrets.size > 0;
}

static int add_secrets(struct op *op, const struct volume_path *vpath)
{
	struct wire_span offered =
		op->secrets.size ? op->secrets : wire_buffer_span(&op->node->secrets);
	uint32_t field = ENTRIES_FIELD;
	size_t before = op->call.message.size;

	/* Swarm and Nomad send the same secrets with a publish as with its stage. */
	if (offered.size == 0 && op->caller.request) {
		offered = wire_buffer_span(&op->caller.request->message);
		field = request_layouts[op->caller.request->level].secrets;
	}
	entries_copy(&op->call.message, request_layouts[vpath_level(vpath)].secrets, offered,
		     field);
	if (op->call.message.size > before)
		return 0;
	return err_set(&op->err, ERR_STATE, 0,
		       "its secrets were lost when nssup stopped; stage it again, or run "
		       "'nssup recover --secrets FILE'");
}

static int compose_replay(struct op *op, const struct volume_path *vpath)
{
	bool has_own = vpath->secret_request.size > 0 && !(op->secrets_win && op->secrets.size > 0);
	struct wire_span recorded =
		wire_buffer_span(has_own ? &vpath->secret_request : &vpath->record.request);

	if (vpath->record.request.size == 0)
		return err_set(
			&op->err, ERR_STATE, 0,
			"nssup has never seen the request for it; the orchestrator must ask again");
	/* After a new attach, the recorded context may name what is now another volume's device. */
	if (wire_drop_field(&op->call.message, recorded,
			    op->caller.request ? REQUEST_PUBLISH_CONTEXT : 0) < 0)
		return err_set(&op->err, ERR_STATE, 0, "the recorded request cannot be read");
	if (op->caller.request)
		entries_copy(&op->call.message, REQUEST_PUBLISH_CONTEXT,
			     wire_buffer_span(&op->caller.request->message),
			     REQUEST_PUBLISH_CONTEXT);
	return vpath->record.traits.had_secrets && !has_own ? add_secrets(op, vpath) : 0;
}

int compose_setup(struct op *op, const struct volume_path *vpath)
{
	wire_buffer_free(&op->call.message);
	if (is_requested(op, vpath, true))
		wire_append(&op->call.message, op->caller.request->message.data,
			    op->caller.request->message.size);
	else if (compose_replay(op, vpath) < 0)
		return -1;
	return op->call.message.failed ? err_nomem(&op->err) : 0;
}

void compose_teardown(struct op *op, const struct volume_path *vpath)
{
	/* An unstage request has the same fields. */
	Csi__V1__NodeUnpublishVolumeRequest request = CSI__V1__NODE_UNPUBLISH_VOLUME_REQUEST__INIT;
	/* The plugin may know the path only as its caller spelled it. */
	struct wire_span spelled = wire_find(wire_buffer_span(&vpath->record.request),
					     request_layouts[vpath_level(vpath)].path);
	const struct request *own = op->caller.request;

	request.volume_id = csi_bytes(op->volume->id);
	request.target_path = spelled.size ? csi_span_bytes(spelled) : csi_bytes(vpath->path);
	wire_buffer_free(&op->call.message);
	if (is_requested(op, vpath, false))
		wire_append(&op->call.message, own->message.data, own->message.size);
	else
		wire_append_message(&op->call.message, &request.base);
}

/* The same for any order of the fields, since Go sends maps in a random one. */
static uint64_t digest(struct wire_span message)
{
	struct wire_field field;
	uint64_t sum = 0;

	while (wire_next(&message, &field) > 0)
		sum += hash_bytes(HASH_START, field.raw.data, field.raw.size);
	return sum;
}

int remember_request(struct op *op, struct volume_path *vpath)
{
	struct wire_span whole = wire_buffer_span(&op->call.message);
	AUTO_WIRE struct wire_buffer stripped = { 0 };

	if (request_without_secrets(&stripped, vpath_level(vpath), whole) < 0)
		return err_nomem(&op->err);
	if (digest(wire_buffer_span(&stripped)) != digest(wire_buffer_span(&vpath->record.request)))
		vpath->volume->unsaved = true;
	if (is_requested(op, vpath, true)) {
		if (vpath->record.traits.block != op->caller.request->traits.block)
			vpath_forget_mounts(vpath);
		vpath->record.traits = op->caller.request->traits;
	}
	if (wire_buffer_set(&vpath->record.request, wire_buffer_span(&stripped)) < 0 ||
	    wire_buffer_set(&vpath->secret_request,
			    vpath->record.traits.had_secrets ? whole : WIRE_SPAN(NULL, 0)) < 0)
		return err_nomem(&op->err);
	return 0;
}
