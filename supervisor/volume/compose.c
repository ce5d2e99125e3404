#include "supervisor/volume/compose.h"

#include <string.h>

#include "nsutil/hash.h"
#include "proto/csi.h"
#include "proto/fields.h"
#include "supervisor/volume/request/entries.h"
#include "supervisor/volume/secrets/choose.h"
#include "supervisor/volume/secrets/keep.h"

bool is_requested(const struct op *op, const struct volume_path *vpath, bool is_setup)
{
	return op->caller.request && op->caller.vpath == vpath &&
	       op->caller.request->is_setup == is_setup;
}

/* The path's request with the secrets that may serve it. */
static int replay_with_secrets(struct op *op, const struct volume_path *vpath,
			       struct wire_buffer *out)
{
	const struct request_layout *layout = &request_layouts[vpath_level(vpath)];
	struct chosen_secrets chosen = secrets_for_path(op->node, op, vpath);
	struct wire_span tokens = wire_buffer_span(&vpath->secret_request);

	if (chosen.message.size == 0)
		return err_set(&op->err, ERR_STATE, 0, "%s",
			       secrets_reason_to_wait(op->volume, vpath));
	/* A publish that heals its own target brings newer tokens. */
	if (op->caller.request && chosen.message.data == op->caller.request->message.data &&
	    op->caller.request->level == vpath_level(vpath))
		tokens = chosen.message;
	wire_append(out, vpath->record.request.data, vpath->record.request.size);
	entries_copy(out, layout->secrets, chosen.message, chosen.field);
	return request_copy_tokens(out, vpath_level(vpath), tokens) < 0 ? err_nomem(&op->err) : 0;
}

static int compose_replay(struct op *op, const struct volume_path *vpath)
{
	struct wire_span recorded = wire_buffer_span(&vpath->record.request);
	AUTO_WIRE struct wire_buffer with_secrets = { 0 };

	if (recorded.size == 0)
		return err_set(
			&op->err, ERR_STATE, 0,
			"nssup has never seen the request for it; the orchestrator must ask again");
	if (vpath->record.traits.had_secrets) {
		if (replay_with_secrets(op, vpath, &with_secrets) < 0)
			return -1;
		recorded = wire_buffer_span(&with_secrets);
	}
	/* After a new attach, the recorded context may name what is now another volume's device. */
	if (wire_drop_field(&op->call.message, recorded,
			    op->caller.request ? REQUEST_PUBLISH_CONTEXT : 0) < 0)
		return err_set(&op->err, ERR_STATE, 0, "the recorded request cannot be read");
	if (op->caller.request)
		entries_copy(&op->call.message, REQUEST_PUBLISH_CONTEXT,
			     wire_buffer_span(&op->caller.request->message),
			     REQUEST_PUBLISH_CONTEXT);
	return 0;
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

/* After a restart, only a scratch mount tells that the volume has been stale. */
static const char *unshared_flag(const struct volume *volume)
{
	const struct volume_path *vpath;

	if (volume->unshared_flag)
		return volume->unshared_flag;
	TAILQ_FOREACH(vpath, &volume->paths, entry)
		if (vpath->kind == VPATH_SCRATCH && vpath->record.mount_count > 0)
			return mount_unshared_flag(vpath->record.mounts[0].fs_type);
	return NULL;
}

void compose_add_unshared_flag(struct op *op, const struct volume_path *vpath)
{
	bool is_bind = vpath_has_staging_mount(&op->node->volumes, vpath);
	const char *flag = is_bind || vpath->record.traits.block ? NULL : unshared_flag(op->volume);
	AUTO_WIRE struct wire_buffer mount = { 0 };
	AUTO_WIRE struct wire_buffer capability = { 0 };

	if (!flag)
		return;
	wire_put_bytes(&mount, MOUNT_FLAGS, flag, strlen(flag));
	wire_put_bytes(&capability, CAPABILITY_MOUNT, mount.data, mount.size);
	wire_put_bytes(&op->call.message, request_layouts[vpath_level(vpath)].capability,
		       capability.data, capability.size);
	op->call.message.failed |= mount.failed || capability.failed;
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

bool is_recorded_request(const struct op *op, const struct volume_path *vpath)
{
	AUTO_WIRE struct wire_buffer stripped = { 0 };

	return request_without_secrets(&stripped, vpath_level(vpath),
				       wire_buffer_span(&op->caller.request->message)) == 0 &&
	       digest(wire_buffer_span(&stripped)) ==
		       digest(wire_buffer_span(&vpath->record.request));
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
	if (wire_buffer_set(&vpath->record.request, wire_buffer_span(&stripped)) < 0)
		return err_nomem(&op->err);
	return secrets_keep(op, vpath, whole);
}
