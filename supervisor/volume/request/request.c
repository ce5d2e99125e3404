#include "supervisor/volume/request/request.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/text.h"
#include "supervisor/volume/request/defaults.h"
#include "supervisor/volume/request/keys.h"
#include "supervisor/volume/request/ownership.h"

#define TOKENS_KEY "csi.storage.k8s.io/serviceAccount.tokens"
#define EPHEMERAL_KEY "csi.storage.k8s.io/ephemeral"

const struct request_layout request_layouts[LEVEL_COUNT] = {
	[LEVEL_ATTACH] = { CSI_CONTROLLER_PUBLISH_VOLUME, CSI_CONTROLLER_UNPUBLISH_VOLUME, "attach",
			   "detach", .capability = 3, .read_only = 4, .secrets = 5, .context = 6 },
	[LEVEL_STAGE] = { CSI_NODE_STAGE_VOLUME, CSI_NODE_UNSTAGE_VOLUME, "stage", "unstage",
			  .path = 3, .capability = 4, .secrets = 5, .context = 6 },
	[LEVEL_PUBLISH] = { CSI_NODE_PUBLISH_VOLUME, CSI_NODE_UNPUBLISH_VOLUME, "publish",
			    "unpublish", .staging_path = 3, .path = 4, .capability = 5,
			    .read_only = 6, .secrets = 7, .context = 8 },
};

/* The parts that stage and publish have in common. */
struct setup_fields {
	ProtobufCBinaryData id;
	const Csi__V1__VolumeCapability *capability;
	Csi__V1__Entry **context;
	size_t context_count, secret_count;
	bool read_only;
};

static struct setup_fields common_parts(enum level level, const ProtobufCMessage *message)
{
	const Csi__V1__NodeStageVolumeRequest *stage = (const void *)message;
	const Csi__V1__NodePublishVolumeRequest *publish = (const void *)message;

	if (level == LEVEL_STAGE)
		return (struct setup_fields){ stage->volume_id,      stage->volume_capability,
					      stage->volume_context, stage->n_volume_context,
					      stage->n_secrets,      false };
	return (struct setup_fields){ publish->volume_id,      publish->volume_capability,
				      publish->volume_context, publish->n_volume_context,
				      publish->n_secrets,      publish->readonly };
}

/* kubelet marks an inline volume only for drivers that ask for pod information, but it always
 * names one "csi-" and a SHA-256. */
static bool is_inline(const struct setup_fields *parts)
{
	const ProtobufCBinaryData *mark =
		csi_map_get(parts->context, parts->context_count, EPHEMERAL_KEY);
	bool named_so = parts->id.len == 68 && memcmp(parts->id.data, "csi-", 4) == 0;

	for (size_t i = 4; named_so && i < parts->id.len; i++)
		named_so = isxdigit(parts->id.data[i]);
	return named_so || (mark && csi_bytes_equal(*mark, "true"));
}

static struct traits traits_of(const struct setup_fields *parts)
{
	const Csi__V1__VolumeCapability *capability = parts->capability;
	int mode = csi_access_mode(capability);
	bool reader = csi_mode_is_read_only(mode);

	return (struct traits){
		.block = capability->block,
		.read_only = reader || parts->read_only,
		.shareable = reader || mode == CSI_MODE(MULTI_NODE_MULTI_WRITER),
		.ephemeral = is_inline(parts),
		.had_secrets = parts->secret_count > 0 ||
			       csi_map_get(parts->context, parts->context_count, TOKENS_KEY),
	};
}

static int set_group_in_mount(struct wire_buffer *out, struct wire_span mount, void *group)
{
	if (wire_drop_field(out, mount, MOUNT_GROUP) < 0)
		return -1;
	if (*(char *)group)
		wire_put_bytes(out, MOUNT_GROUP, group, strlen(group));
	return 0;
}

static int set_group(struct wire_buffer *out, struct wire_span capability, void *group)
{
	return wire_rewrite(out, capability, CAPABILITY_MOUNT, set_group_in_mount, group);
}

/* `group` is NULL to leave volume_mount_group alone, and empty to remove it. */
static int edit_for_plugin(struct request *request, struct wire_span message, char *group)
{
	const struct request_layout *layout = &request_layouts[request->level];
	AUTO_WIRE struct wire_buffer regrouped = { 0 };

	if (group) {
		if (wire_rewrite(&regrouped, message, layout->capability, set_group, group) < 0)
			return -1;
		message = wire_buffer_span(&regrouped);
	}
	return wire_drop_entries(&request->message, message, layout->context, keys_is_ours, NULL);
}

static int take_setup(struct request *request, struct wire_span message,
		      const struct setup_fields *parts, const struct settings *settings,
		      const struct plugin_facts *facts, struct err *e)
{
	struct ownership_decision decision = { .withheld = NULL };
	char group[16] = "";

	if (parts->capability) {
		request->traits = traits_of(parts);
		struct ownership_sources sources = {
			settings,          facts->mount_group,
			parts->capability, &request->traits,
			message,           request_layouts[request->level].context
		};
		/* A stage only passes the group on; the publish that follows reports a bad key. */
		if (ownership_decide(&sources, &decision, e) < 0 && request->level == LEVEL_PUBLISH)
			return -1;
	}
	if (request->level == LEVEL_PUBLISH) {
		request->spec = decision.ours;
		request->withheld = decision.withheld;
		/* A keeper is of no use where nothing is healed. */
		request->traits.keep =
			!request->traits.ephemeral && settings->heal != HEAL_OFF &&
			keys_want_keeper(message, request_layouts[LEVEL_PUBLISH].context,
					 settings->heal == HEAL_KEEP);
	}
	if (decision.hand_over)
		snprintf(group, sizeof group, "%u", decision.group);

	bool only_we_asked = settings->mount_group && !facts->mount_group;
	if (edit_for_plugin(request, message, decision.hand_over || only_we_asked ? group : NULL) <
	    0)
		return err_set(e, ERR_INVALID, 0, "the request cannot be decoded");
	request->complete = parts->capability;
	return 0;
}

/* Leaves `out` empty if there is nothing to add. A bad key fails even a stage, which would else
 * format the disk with another filesystem. */
static int add_defaults(struct wire_buffer *out, enum level level, struct wire_span message,
			const struct setup_fields *parts, const struct settings *settings,
			struct err *e)
{
	const struct request_layout *layout = &request_layouts[level];
	const Csi__V1__VolumeCapability *capability = parts->capability;
	struct mount_defaults defaults;

	if (!capability || !capability->mount || capability->block)
		return 0;
	/* An inline volume's context is written by the pod's author. */
	if (defaults_read(&defaults, settings, message, is_inline(parts) ? 0 : layout->context, e) <
	    0)
		return -1;
	/* It may be in another part of the message. */
	if (*capability->mount->fs_type)
		defaults.fs_type[0] = '\0';
	if (!defaults_are_empty(&defaults) &&
	    wire_rewrite(out, message, layout->capability, defaults_fill, &defaults) < 0)
		return err_set(e, ERR_INVALID, 0, "the request cannot be decoded");
	return 0;
}

static int take(struct request *request, struct wire_span message, const struct settings *settings,
		const struct plugin_facts *facts, struct err *e)
{
	const ProtobufCMessageDescriptor *type =
		&csi__v1__node_unpublish_volume_request__descriptor;

	/* The two inverses have the same fields. */
	if (request->is_setup)
		type = request->level == LEVEL_STAGE
			       ? &csi__v1__node_stage_volume_request__descriptor
			       : &csi__v1__node_publish_volume_request__descriptor;

	AUTO_CSI ProtobufCMessage *decoded = csi_unpack(type, message, e);
	if (!decoded)
		return err_wrap(e, "the request cannot be decoded");
	if (!request->is_setup) {
		request->complete = true;
		return wire_buffer_set(&request->message, message) < 0 ? err_nomem(e) : 0;
	}

	struct setup_fields parts = common_parts(request->level, decoded);
	AUTO_WIRE struct wire_buffer filled = { 0 };
	if (add_defaults(&filled, request->level, message, &parts, settings, e) < 0)
		return -1;
	if (filled.size == 0)
		return take_setup(request, message, &parts, settings, facts, e);

	AUTO_CSI ProtobufCMessage *again = csi_unpack(type, wire_buffer_span(&filled), e);
	if (!again)
		return err_wrap(e, "the request cannot be decoded");
	parts = common_parts(request->level, again);
	return take_setup(request, wire_buffer_span(&filled), &parts, settings, facts, e);
}

struct request *request_new(enum level level, bool is_setup, struct wire_span message,
			    const struct settings *settings, const struct plugin_facts *facts,
			    struct err *e)
{
	const struct request_layout *layout = &request_layouts[level];
	struct request *request = err_calloc(sizeof *request, e);

	if (request)
		*request = (struct request){ .level = level, .is_setup = is_setup };
	if (!request || take(request, message, settings, facts, e) < 0) {
		request_free(request);
		return NULL;
	}
	message = wire_buffer_span(&request->message);
	request->volume_id = wire_find(message, REQUEST_ID);
	request->path = wire_find(message, is_setup ? layout->path : TEARDOWN_PATH);
	request->staging_path = wire_find(message, is_setup ? layout->staging_path : 0);
	request->complete = request->complete && request->volume_id.size && request->path.size;
	return request;
}

void request_free(struct request *request)
{
	if (request)
		wire_buffer_free(&request->message);
	free(request);
}

bool request_sets_readonly(struct wire_span publish)
{
	struct wire_field field;
	bool set = false;

	while (wire_next(&publish, &field) > 0)
		if (field.number == request_layouts[LEVEL_PUBLISH].read_only &&
		    field.type == WIRE_VARINT)
			set = field.varint != 0;
	return set;
}

static void read_mount(struct wire_buffer *mount, enum level level, struct wire_span message)
{
	AUTO_WIRE struct wire_buffer capability = { 0 };

	csi_merge(&capability, message, request_layouts[level].capability);
	csi_merge(mount, wire_buffer_span(&capability), CAPABILITY_MOUNT);
}

void request_fs_type(char *out, size_t size, enum level level, struct wire_span message)
{
	AUTO_WIRE struct wire_buffer mount = { 0 };

	read_mount(&mount, level, message);

	struct wire_span type = wire_find(wire_buffer_span(&mount), MOUNT_FS_TYPE);
	for (char *c = text_escape(out, size, (const char *)type.data, type.size); *c; c++)
		*c = (char)tolower((unsigned char)*c);
}

/* One flag may hold several options, with commas between them. */
static bool lists_option(struct wire_span list, const char *option)
{
	for (size_t start = 0, end = 0; end <= list.size; end++) {
		if (end < list.size && list.data[end] != ',')
			continue;
		if (end - start == strlen(option) &&
		    memcmp(list.data + start, option, end - start) == 0)
			return true;
		start = end + 1;
	}
	return false;
}

bool request_has_mount_flag(enum level level, struct wire_span message, const char *flag)
{
	AUTO_WIRE struct wire_buffer mount = { 0 };
	struct wire_field field;

	read_mount(&mount, level, message);
	for (struct wire_span rest = wire_buffer_span(&mount); wire_next(&rest, &field) > 0;)
		if (field.number == MOUNT_FLAGS && field.type == WIRE_BYTES &&
		    lists_option(field.value, flag))
			return true;
	return false;
}

void request_put_stage(struct wire_buffer *out, const Csi__V1__NodePublishVolumeRequest *publish)
{
	Csi__V1__NodeStageVolumeRequest stage = CSI__V1__NODE_STAGE_VOLUME_REQUEST__INIT;

	stage.volume_id = publish->volume_id;
	stage.staging_target_path = publish->staging_target_path;
	stage.volume_capability = publish->volume_capability;
	CSI_BORROW(&stage, publish_context, publish, publish_context);
	CSI_BORROW(&stage, secrets, publish, secrets);
	CSI_BORROW(&stage, volume_context, publish, volume_context);
	wire_append_message(out, &stage.base);
}

bool request_is_tokens(struct wire_span key, struct wire_span value, void *unused)
{
	(void)value, (void)unused;
	return wire_span_is(key, TOKENS_KEY);
}

int request_without_secrets(struct wire_buffer *out, enum level level, struct wire_span message)
{
	const struct request_layout *layout = &request_layouts[level];
	AUTO_WIRE struct wire_buffer rest = { 0 };

	if (wire_drop_field(&rest, message, layout->secrets) < 0)
		return -1;
	return wire_drop_entries(out, wire_buffer_span(&rest), layout->context, request_is_tokens,
				 NULL);
}

int request_copy_tokens(struct wire_buffer *out, enum level level, struct wire_span message)
{
	uint32_t context = request_layouts[level].context;

	for (struct wire_span entry, key, value; wire_next_bytes(&message, context, &entry);)
		if (wire_entry(entry, &key, &value) == 0 && request_is_tokens(key, value, NULL))
			wire_put_bytes(out, context, entry.data, entry.size);
	return out->failed ? -1 : 0;
}
