#include "supervisor/volume/compose.h"

#include <string.h>

#include "nsutil/hash.h"
#include "proto/fields.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/request/entries.h"

bool vpath_has_secrets(const struct node *node, const struct volume_path *vpath,
		       struct wire_span offered)
{
	return !vpath->traits.had_secrets || vpath->secret_request.size > 0 || offered.size > 0 ||
	       node->secrets.size > 0;
}

static int add_secrets(struct op *op)
{
	struct wire_span offered =
		op->secrets.size ? op->secrets : wire_buffer_span(&op->node->secrets);
	uint32_t field = ENTRIES_FIELD;
	size_t before = op->outgoing.size;

	/* Swarm and Nomad send the same secrets with a publish as with its stage. */
	if (offered.size == 0 && op->request) {
		offered = wire_buffer_span(&op->request->message);
		field = request_layouts[op->request->level].secrets;
	}
	entries_copy(&op->outgoing, request_layouts[op->vpath->level].secrets, offered, field);
	if (op->outgoing.size > before)
		return 0;
	return err_set(&op->err, ERR_STATE, 0,
		       "its secrets were lost when nssup stopped; stage it again, or run "
		       "'nssup recover --secrets FILE'");
}

static int compose_replay(struct op *op)
{
	const struct volume_path *vpath = op->vpath;
	bool has_own = vpath->secret_request.size > 0 && !(op->secrets_win && op->secrets.size > 0);
	struct wire_span recorded =
		wire_buffer_span(has_own ? &vpath->secret_request : &vpath->request);

	if (vpath->request.size == 0)
		return err_set(
			&op->err, ERR_STATE, 0,
			"nssup has never seen the request for it; the orchestrator must ask again");
	/* After a new attach, the recorded context may name what is now another volume's device. */
	if (wire_drop_fields(&op->outgoing, recorded, &(uint32_t){ REQUEST_PUBLISH_CONTEXT },
			     op->request != NULL) < 0)
		return err_set(&op->err, ERR_STATE, 0, "the recorded request cannot be read");
	if (op->request)
		entries_copy(&op->outgoing, REQUEST_PUBLISH_CONTEXT,
			     wire_buffer_span(&op->request->message), REQUEST_PUBLISH_CONTEXT);
	return vpath->traits.had_secrets && !has_own ? add_secrets(op) : 0;
}

int compose_setup(struct op *op)
{
	wire_buffer_free(&op->outgoing);
	if (drive_has_request(op, true))
		wire_append(&op->outgoing, op->request->message.data, op->request->message.size);
	else if (compose_replay(op) < 0)
		return -1;
	return op->outgoing.failed ? err_nomem(&op->err) : 0;
}

void compose_teardown(struct op *op)
{
	const struct volume_path *vpath = op->vpath;
	/* The plugin may know the path only as its caller spelled it. */
	struct wire_span path =
		wire_find(wire_buffer_span(&vpath->request), request_layouts[vpath->level].path);

	wire_buffer_free(&op->outgoing);
	if (drive_has_request(op, false)) {
		wire_append(&op->outgoing, op->request->message.data, op->request->message.size);
		return;
	}
	if (path.size == 0)
		path = WIRE_SPAN(vpath->path, strlen(vpath->path));
	wire_put_bytes(&op->outgoing, REQUEST_ID, op->volume->id, strlen(op->volume->id));
	wire_put_bytes(&op->outgoing, LOWER_PATH, path.data, path.size);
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

int remember_request(struct op *op)
{
	struct volume_path *vpath = op->vpath;
	AUTO_WIRE struct wire_buffer stripped = { 0 };

	if (request_without_secrets(&stripped, vpath->level, wire_buffer_span(&op->outgoing)) < 0)
		return err_nomem(&op->err);
	if (digest(wire_buffer_span(&stripped)) != digest(wire_buffer_span(&vpath->request)))
		vpath->volume->unsaved = true;
	if (drive_has_request(op, true)) {
		if (vpath->traits.block != op->request->traits.block)
			vpath_forget_mounts(vpath);
		vpath->traits = op->request->traits;
	}
	return wire_buffer_set(&vpath->request, wire_buffer_span(&stripped)) ? err_nomem(&op->err)
									     : 0;
}

int remember_secrets(struct op *op)
{
	struct volume_path *vpath = op->vpath;
	struct wire_span whole = wire_buffer_span(&op->outgoing);

	if (!vpath->traits.had_secrets)
		whole.size = 0;
	return wire_buffer_set(&vpath->secret_request, whole) < 0 ? err_nomem(&op->err) : 0;
}
