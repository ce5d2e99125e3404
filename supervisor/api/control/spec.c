#include "supervisor/api/control/spec.h"

#include <string.h>

#include "proto/csi.h"
#include "supervisor/volume/request/entries.h"
#include "supervisor/volume/request/keys.h"
#include "supervisor/volume/request/request.h"

static void put_text(struct wire_buffer *out, uint32_t number, json_t *text)
{
	wire_put_bytes(out, number, json_string_value(text), json_string_length(text));
}

static bool same_bytes(const struct wire_buffer *a, const struct wire_buffer *b)
{
	return a->size == b->size && (a->size == 0 || memcmp(a->data, b->data, a->size) == 0);
}

static bool is_block(struct wire_span capability)
{
	struct wire_field field;

	return wire_next(&capability, &field) > 0 && field.number == CAPABILITY_BLOCK;
}

/* What the request leaves unsaid stays as it is in `old`. */
static int build_capability(struct wire_buffer *out, struct wire_span old, json_t *request,
			    struct err *e)
{
	json_t *fs_type = json_object_get(request, "fs_type"), *flag;
	json_t *flags = json_object_get(request, "mount_flags");
	json_t *block = json_object_get(request, "block");
	json_int_t mode = json_integer_value(json_object_get(request, "access_mode"));
	struct wire_span old_mount = wire_find(old, CAPABILITY_MOUNT);
	AUTO_WIRE struct wire_buffer mount = { 0 };
	AUTO_WIRE struct wire_buffer access = { 0 };
	size_t i;

	if (json_is_string(fs_type))
		put_text(&mount, MOUNT_FS_TYPE, fs_type);
	else
		entries_copy(&mount, MOUNT_FS_TYPE, old_mount, MOUNT_FS_TYPE);
	json_array_foreach(flags, i, flag)
		put_text(&mount, MOUNT_FLAGS, flag);
	if (json_array_size(flags) == 0)
		entries_copy(&mount, MOUNT_FLAGS, old_mount, MOUNT_FLAGS);

	bool as_block = json_is_boolean(block) ? json_is_true(block) : is_block(old);
	if (as_block && mount.size > 0)
		return err_set(e, ERR_INVALID, 0,
			       "a block volume has no fs type and no mount flags");
	wire_put_nested(out, as_block ? CAPABILITY_BLOCK : CAPABILITY_MOUNT, &mount);

	if (mode == 0 && old.size > 0) {
		entries_copy(out, CAPABILITY_ACCESS, old, CAPABILITY_ACCESS);
	} else {
		wire_put_varint(
			&access, ACCESS_MODE,
			mode ? mode
			     : CSI__V1__VOLUME_CAPABILITY__ACCESS_MODE__MODE__SINGLE_NODE_WRITER);
		wire_put_nested(out, CAPABILITY_ACCESS, &access);
	}
	return out->failed ? err_nomem(e) : 0;
}

static int build_create_request(struct wire_buffer *out, const struct volume *volume,
				struct wire_span capability, json_t *request, struct err *e)
{
	json_int_t size = json_integer_value(json_object_get(request, "size"));
	AUTO_WIRE struct wire_buffer capacity = { 0 };
	AUTO_WIRE struct wire_buffer parameters = { 0 };

	wire_put_bytes(out, CREATE_NAME, volume->name, strlen(volume->name));
	if (size > 0) {
		wire_put_varint(&capacity, CAPACITY_REQUIRED, size);
		wire_put_nested(out, CREATE_CAPACITY, &capacity);
	}
	wire_put_bytes(out, CREATE_CAPABILITIES, capability.data, capability.size);
	entries_from_json(&parameters, CREATE_PARAMETERS, json_object_get(request, "parameters"));
	if (parameters.failed || wire_drop_entries(out, wire_buffer_span(&parameters),
						   CREATE_PARAMETERS, keys_is_ours, NULL) < 0)
		return err_nomem(e);
	return 0;
}

static bool is_in(struct wire_span key, struct wire_span value, void *entries)
{
	struct wire_span rest = wire_buffer_span(entries), other_key;
	struct wire_field field;

	while (wire_next(&rest, &field) > 0)
		if (wire_entry(field.value, &other_key, &value) == 0 &&
		    other_key.size == key.size && memcmp(other_key.data, key.data, key.size) == 0)
			return true;
	return false;
}

static int amend_context(struct managed *managed, json_t *request, struct err *e)
{
	AUTO_WIRE struct wire_buffer parameters = { 0 };
	AUTO_WIRE struct wire_buffer given = { 0 };
	AUTO_WIRE struct wire_buffer context = { 0 };
	struct ownership_spec checked = { 0 };

	entries_from_json(&parameters, ENTRIES_FIELD, json_object_get(request, "parameters"));
	keys_copy(&given, ENTRIES_FIELD, wire_buffer_span(&parameters), ENTRIES_FIELD);
	entries_from_json(&given, ENTRIES_FIELD, json_object_get(request, "context"));
	if (keys_parse(&checked, wire_buffer_span(&given), ENTRIES_FIELD, e) < 0)
		return -1;
	if (parameters.failed || given.failed ||
	    wire_drop_entries(&context, wire_buffer_span(&managed->context), ENTRIES_FIELD, is_in,
			      &given) < 0)
		return err_nomem(e);
	wire_append(&context, given.data, given.size);
	if (context.failed || wire_buffer_set(&managed->context, wire_buffer_span(&context)) < 0)
		return err_nomem(e);
	return 0;
}

static int check_identity(const struct volume *volume, json_t *request, struct err *e)
{
	const struct managed *managed = volume->managed;
	const char *id = json_string_value(json_object_get(request, "volume_id"));
	struct wire_span created = wire_buffer_span(&managed->create_request);
	AUTO_WIRE struct wire_buffer asked = { 0 };

	if (id && (!volume->id || strcmp(id, volume->id) != 0))
		return err_set(e, ERR_CONFLICT, 0,
			       "it has another id than '%s'; give that one another name", id);
	if (managed->imported || (!json_object_get(request, "size") &&
				  json_object_size(json_object_get(request, "parameters")) == 0))
		return 0;
	if (build_create_request(&asked, volume, wire_find(created, CREATE_CAPABILITIES), request,
				 e))
		return -1;
	if (!same_bytes(&asked, &managed->create_request))
		return err_set(e, ERR_CONFLICT, 0,
			       "it exists with another size or other parameters; leave them out, "
			       "or give another name");
	return 0;
}

int spec_amend(struct volume *volume, json_t *request, struct err *e)
{
	struct managed *managed = volume->managed;
	AUTO_WIRE struct wire_buffer capability = { 0 };

	if (check_identity(volume, request, e) < 0 ||
	    build_capability(&capability, wire_buffer_span(&managed->capability), request, e) < 0)
		return -1;
	if (!same_bytes(&capability, &managed->capability) && managed->attachment != PHASE_DOWN)
		return err_set(e, ERR_CONFLICT, 0,
			       "it is attached with another fs type, access mode or mount flags; "
			       "detach it first");
	if (amend_context(managed, request, e) < 0)
		return -1;
	return wire_buffer_set(&managed->capability, wire_buffer_span(&capability)) < 0
		       ? err_nomem(e)
		       : 0;
}

static int import(struct node *node, struct volume *volume, const char *id, struct err *e)
{
	const struct volume *holder = volume_by_id(&node->volumes, id);

	if (!*id || strlen(id) > REQUEST_ID_MAX)
		return err_set(e, ERR_INVALID, 0, "--volume-id must have 1 to %d bytes",
			       REQUEST_ID_MAX);
	if (holder && holder != volume)
		return err_set(e, ERR_CONFLICT, 0,
			       "the id '%s' is already in use on this node; 'nssup status' shows "
			       "by which volume",
			       id);
	volume->managed->imported = true;
	return volume_set_id(&node->volumes, volume, id) < 0 ? err_nomem(e) : 0;
}

static int define(struct node *node, struct volume *volume, json_t *request, struct err *e)
{
	const char *id = json_string_value(json_object_get(request, "volume_id"));
	struct managed *managed = volume->managed;

	if (build_capability(&managed->capability, WIRE_SPAN(NULL, 0), request, e) < 0 ||
	    amend_context(managed, request, e) < 0)
		return -1;
	if (id)
		return import(node, volume, id, e);
	if (!link_facts(node->link)->create)
		return err_set(e, ERR_STATE, 0,
			       "the plugin cannot create volumes; name one that exists with "
			       "--volume-id");
	/* One of this name may have been deleted a moment ago. */
	volume_set_id(&node->volumes, volume, NULL);
	return build_create_request(&managed->create_request, volume,
				    wire_buffer_span(&managed->capability), request, e);
}

int spec_define(struct node *node, struct volume *volume, json_t *request, struct err *e)
{
	volume->managed = calloc(1, sizeof *volume->managed);
	if (!volume->managed)
		return err_nomem(e);
	if (define(node, volume, request, e) == 0)
		return 0;
	volume_unmanage(volume);
	return -1;
}
