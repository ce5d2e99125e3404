#include "supervisor/volume/managed/spec.h"

#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#include "proto/csi.h"
#include "supervisor/volume/request/defaults.h"
#include "supervisor/volume/request/entries.h"
#include "supervisor/volume/request/keys.h"
#include "supervisor/volume/request/request.h"

enum {
	CSI_NAME_MAX = 128,
	SUFFIX_LENGTH = 17
};

/* Equal messages need not have equal bytes, unless one encoder has made both. */
static bool same_message(const ProtobufCMessageDescriptor *type, const struct wire_buffer *encoded,
			 const struct wire_buffer *recorded)
{
	AUTO_CSI ProtobufCMessage *decoded =
		csi_unpack(type, wire_buffer_span(recorded), &(struct err){ 0 });
	AUTO_WIRE struct wire_buffer again = { 0 };

	if (decoded)
		wire_append_message(&again, decoded);
	return again.size > 0 &&
	       wire_span_equal(wire_buffer_span(&again), wire_buffer_span(encoded));
}

/* What the spec leaves unsaid stays as it is in `old`. */
static int build_capability(struct wire_buffer *out, struct wire_span old,
			    const struct volume_spec *spec, struct err *e)
{
	AUTO_CSI Csi__V1__VolumeCapability *before =
		csi_unpack(&csi__v1__volume_capability__descriptor, old, e);
	Csi__V1__VolumeCapability capability = CSI__V1__VOLUME_CAPABILITY__INIT;
	Csi__V1__VolumeCapability__BlockVolume block =
		CSI__V1__VOLUME_CAPABILITY__BLOCK_VOLUME__INIT;
	Csi__V1__VolumeCapability__MountVolume mount =
		CSI__V1__VOLUME_CAPABILITY__MOUNT_VOLUME__INIT;
	Csi__V1__VolumeCapability__AccessMode access =
		CSI__V1__VOLUME_CAPABILITY__ACCESS_MODE__INIT;

	if (!before)
		return -1;
	if (before->mount)
		mount = *before->mount;
	if (spec->fs_type)
		mount.fs_type = (char *)spec->fs_type;
	if (spec->mount_flag_count > 0) {
		mount.mount_flags = spec->mount_flags;
		mount.n_mount_flags = spec->mount_flag_count;
	}
	if (!(spec->has_block ? spec->block : before->block != NULL))
		capability.mount = &mount;
	else if (!*mount.fs_type && mount.n_mount_flags == 0)
		capability.block = &block;
	else
		return err_set(e, ERR_INVALID, 0,
			       "a block volume has no fs type and no mount flags");
	access.mode = spec->access_mode ?: CSI_MODE(SINGLE_NODE_WRITER);
	capability.access_mode =
		spec->access_mode || !before->access_mode ? &access : before->access_mode;
	wire_append_message(out, &capability.base);
	return out->failed ? err_nomem(e) : 0;
}

/* Appends `request`, with the spec's size and those of its parameters that are the plugin's. */
static int build_create_request(struct wire_buffer *out, Csi__V1__CreateVolumeRequest request,
				const struct volume_spec *spec, struct err *e)
{
	Csi__V1__CapacityRange capacity = CSI__V1__CAPACITY_RANGE__INIT;
	AUTO_CSI Csi__V1__Map *parameters =
		csi_unpack(&csi__v1__map__descriptor, spec->parameters, e);
	AUTO_WIRE struct wire_buffer whole = { 0 };

	if (!parameters)
		return -1;
	capacity.required_bytes = spec->size;
	request.capacity_range = spec->size > 0 ? &capacity : NULL;
	CSI_BORROW(&request, parameters, parameters, entries);
	wire_append_message(&whole, &request.base);
	if (whole.failed || wire_drop_entries(out, wire_buffer_span(&whole), CREATE_PARAMETERS,
					      keys_is_ours, NULL) < 0)
		return err_nomem(e);
	return 0;
}

static bool is_in(struct wire_span key, struct wire_span value, void *entries)
{
	struct wire_span rest = wire_buffer_span(entries), other_key;

	for (struct wire_span entry; wire_next_bytes(&rest, ENTRIES_FIELD, &entry);)
		if (wire_entry(entry, &other_key, &value) == 0 && wire_span_equal(other_key, key))
			return true;
	return false;
}

static int amend_context(struct managed *managed, const struct volume_spec *spec, struct err *e)
{
	AUTO_WIRE struct wire_buffer given = { 0 };
	AUTO_WIRE struct wire_buffer context = { 0 };
	struct ownership_spec checked = { 0 };

	keys_copy(&given, ENTRIES_FIELD, spec->parameters, ENTRIES_FIELD);
	wire_append(&given, spec->context.data, spec->context.size);
	if (keys_parse(&checked, wire_buffer_span(&given), ENTRIES_FIELD, e) < 0)
		return -1;
	if (given.failed || wire_drop_entries(&context, wire_buffer_span(&managed->context),
					      ENTRIES_FIELD, is_in, &given) < 0)
		return err_nomem(e);
	wire_append(&context, given.data, given.size);
	if (context.failed || wire_buffer_set(&managed->context, wire_buffer_span(&context)) < 0)
		return err_nomem(e);
	return 0;
}

static int check_identity(const struct volume *volume, const struct volume_spec *spec,
			  struct err *e)
{
	const struct managed *managed = volume->managed;
	const char *id = spec->volume_id;
	AUTO_WIRE struct wire_buffer asked = { 0 };

	if (id && (!volume->id || strcmp(id, volume->id) != 0))
		return err_set(e, ERR_CONFLICT, 0,
			       "it has another id than '%s'; give that one another name", id);
	if (managed->imported || (spec->size == 0 && spec->parameters.size == 0))
		return 0;

	AUTO_CSI Csi__V1__CreateVolumeRequest *created =
		csi_unpack(&csi__v1__create_volume_request__descriptor,
			   wire_buffer_span(&managed->create_request), e);
	if (!created || build_create_request(&asked, *created, spec, e) < 0)
		return -1;
	if (!same_message(created->base.descriptor, &asked, &managed->create_request))
		return err_set(e, ERR_CONFLICT, 0,
			       "it exists with another size or other parameters; leave them out, "
			       "or give another name");
	return 0;
}

int spec_amend(struct volume *volume, const struct volume_spec *spec, struct err *e)
{
	struct managed *managed = volume->managed;
	AUTO_WIRE struct wire_buffer capability = { 0 };

	if (check_identity(volume, spec, e) < 0 ||
	    build_capability(&capability, wire_buffer_span(&managed->capability), spec, e) < 0)
		return -1;
	if (!same_message(&csi__v1__volume_capability__descriptor, &capability,
			  &managed->capability) &&
	    managed->attachment.phase != PHASE_DOWN)
		return err_set(e, ERR_CONFLICT, 0,
			       "it is attached with another fs type, access mode or mount flags; "
			       "detach it first");
	if (amend_context(managed, spec, e) < 0)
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

/* CreateVolume gives all who send one name the same disk. The request is recorded before it is
 * sent, so a repeat has the same name. */
static int choose_name(char out[CSI_NAME_MAX + 1], const char *name, bool unique, struct err *e)
{
	unsigned long long suffix;

	if (!unique)
		snprintf(out, CSI_NAME_MAX + 1, "%s", name);
	else if (getrandom(&suffix, sizeof suffix, 0) == sizeof suffix)
		snprintf(out, CSI_NAME_MAX + 1, "%.*s-%016llx", CSI_NAME_MAX - SUFFIX_LENGTH, name,
			 suffix);
	else
		return err_sys(e, "cannot choose a name for it");
	return 0;
}

/* They become the volume's own, so that it keeps them when the options change. */
static int add_defaults(struct managed *managed, const struct settings *settings, struct err *e)
{
	AUTO_WIRE struct wire_buffer filled = { 0 };
	struct mount_defaults defaults;

	if (defaults_read(&defaults, settings, wire_buffer_span(&managed->context), ENTRIES_FIELD,
			  e) < 0)
		return -1;
	if (defaults_fill(&filled, wire_buffer_span(&managed->capability), &defaults) < 0 ||
	    wire_buffer_set(&managed->capability, wire_buffer_span(&filled)) < 0)
		return err_nomem(e);
	return 0;
}

static int define(struct node *node, struct volume *volume, const struct volume_spec *spec,
		  struct err *e)
{
	const char *id = spec->volume_id;
	struct managed *managed = volume->managed;
	char name[CSI_NAME_MAX + 1];

	managed->created = time(NULL);
	if (build_capability(&managed->capability, WIRE_SPAN(NULL, 0), spec, e) < 0 ||
	    amend_context(managed, spec, e) < 0 || add_defaults(managed, node->settings, e) < 0)
		return -1;
	if (id)
		return import(node, volume, id, e);
	if (!link_facts(node->link)->create)
		return err_set(e, ERR_STATE, 0,
			       "the plugin cannot create volumes; name one that exists with %s",
			       spec->unique_name ? "the option volume-id" : "--volume-id");
	if (choose_name(name, volume->name, spec->unique_name, e) < 0)
		return -1;
	/* One of this name may have been deleted a moment ago. */
	volume_set_id(&node->volumes, volume, NULL);

	Csi__V1__CreateVolumeRequest request = CSI__V1__CREATE_VOLUME_REQUEST__INIT;
	AUTO_CSI Csi__V1__VolumeCapability *capability = csi_unpack(
		&csi__v1__volume_capability__descriptor, wire_buffer_span(&managed->capability), e);
	request.name = csi_bytes(name);
	request.volume_capabilities = &capability;
	request.n_volume_capabilities = 1;
	return capability ? build_create_request(&managed->create_request, request, spec, e) : -1;
}

int spec_define(struct node *node, struct volume *volume, const struct volume_spec *spec,
		struct err *e)
{
	volume->managed = calloc(1, sizeof *volume->managed);
	if (!volume->managed)
		return err_nomem(e);
	if (define(node, volume, spec, e) == 0)
		return 0;
	volume_unmanage(volume);
	return -1;
}
