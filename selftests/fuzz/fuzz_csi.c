/* A byte that chooses the settings, then one message, taken as each CSI request that nssup edits
 * and as each answer that it learns from. The generated decoder stands for the plugin's. */
#include "nsutil/path.h"
#include "proto/csi.h"
#include "selftests/fuzz/harness.h"
#include "supervisor/volume/request/keys.h"
#include "supervisor/volume/request/redact.h"
#include "supervisor/volume/request/request.h"
#include "supervisor/volume/roots/roots.h"

#define SPAN_OF(bytes) WIRE_SPAN((bytes).data, (bytes).len)

/* A stage or publish request, as the plugin sees it. */
struct view {
	ProtobufCMessage *message;
	ProtobufCBinaryData id, path, staging_path;
	const Csi__V1__VolumeCapability *capability;
	Csi__V1__Entry **secrets, **context;
	size_t secret_count, context_count;
};

static const struct roots roots = {
	.preset = &presets[ORCHESTRATOR_SWARM],
	.list = { { .name = "/data/published", .path = "/real/published", .level = LEVEL_PUBLISH },
		  { .name = "/data/staged", .path = "/data/staged", .level = LEVEL_STAGE } },
	.count = 2,
};

void fuzz_start(void)
{
}

static void view_free(struct view *view)
{
	protobuf_c_message_free_unpacked(view->message, NULL);
}

#define AUTO_VIEW __attribute__((cleanup(view_free)))

static struct view view_of(enum level level, struct wire_span bytes)
{
	if (level == LEVEL_STAGE) {
		Csi__V1__NodeStageVolumeRequest *r =
			csi__v1__node_stage_volume_request__unpack(NULL, bytes.size, bytes.data);

		require(r);
		return (struct view){ &r->base,
				      r->volume_id,
				      r->staging_target_path,
				      { 0 },
				      r->volume_capability,
				      r->secrets,
				      r->volume_context,
				      r->n_secrets,
				      r->n_volume_context };
	}

	Csi__V1__NodePublishVolumeRequest *r =
		csi__v1__node_publish_volume_request__unpack(NULL, bytes.size, bytes.data);
	require(r);
	return (struct view){ &r->base,
			      r->volume_id,
			      r->target_path,
			      r->staging_target_path,
			      r->volume_capability,
			      r->secrets,
			      r->volume_context,
			      r->n_secrets,
			      r->n_volume_context };
}

static size_t count_entries(const struct view *view, wire_entry_fn *test)
{
	size_t count = 0;

	for (size_t i = 0; i < view->context_count; i++)
		count += test(SPAN_OF(view->context[i]->key), SPAN_OF(view->context[i]->value),
			      NULL);
	return count;
}

static void check_path(enum level level, struct wire_span given)
{
	char path[PATH_MAX];
	struct err e;

	if (roots_match(&roots, level, given, path, &e) < 0) {
		require_refusal(&e);
		return;
	}

	const char *below = path_below(roots_first(&roots, level)->path, path);
	require(below && *below && !memchr(given.data, '\0', given.size));
	require(!strstr(path, "/../") && !strstr(path, "/./") && !strstr(path, "//"));
	require(strcmp(path_last_name(path), "..") != 0 && *path_last_name(path));
	require(!path_below("/real/published/" SWARM_PERSISTENT_DIR, path));
}

static void drop_edited(struct wire_buffer *out, struct wire_span message,
			const struct request_layout *layout)
{
	AUTO_WIRE struct wire_buffer rest = { 0 };

	require(wire_drop_field(&rest, message, layout->capability) == 0);
	require(wire_drop_field(out, wire_buffer_span(&rest), layout->context) == 0);
}

/* All but the capability and the context goes on byte for byte. */
static void require_rest_unchanged(const struct request *request, struct wire_span given)
{
	const struct request_layout *layout = &request_layouts[request->level];
	AUTO_WIRE struct wire_buffer before = { 0 };
	AUTO_WIRE struct wire_buffer after = { 0 };

	drop_edited(&before, given, layout);
	drop_edited(&after, wire_buffer_span(&request->message), layout);
	require(same_bytes(wire_buffer_span(&before), wire_buffer_span(&after)));
}

static void require_hidden(const struct request *request, struct wire_span secret)
{
	AUTO_FREE char *quoted = text_of(secret);
	AUTO_FREE char *masked = text_of(secret);

	if (secret.size < 3 || strlen(quoted) != secret.size)
		return;
	redact_request((struct redaction){ quoted, masked }, request->level,
		       wire_buffer_span(&request->message));
	require(strspn(masked, "*") == secret.size);
}

/* Known options before it may show. */
static char *from_password(char *flag)
{
	return strncmp(flag, "password=", strlen("password=")) == 0 ? flag
								    : strstr(flag, ",password=");
}

/* None reaches the checkpoint, nor the log when the plugin quotes it. */
static void check_secrets(const struct request *request, const struct view *sent)
{
	const Csi__V1__VolumeCapability__MountVolume *mount =
		sent->capability ? sent->capability->mount : NULL;
	AUTO_WIRE struct wire_buffer bytes = { 0 };

	require(request_without_secrets(&bytes, request->level,
					wire_buffer_span(&request->message)) == 0);

	AUTO_VIEW struct view kept = view_of(request->level, wire_buffer_span(&bytes));
	require(kept.secret_count == 0 && count_entries(&kept, request_is_tokens) == 0);
	require(!sent->capability ||
		request->traits.had_secrets ==
			(sent->secret_count + count_entries(sent, request_is_tokens) > 0));
	for (size_t i = 0; i < sent->secret_count; i++)
		require_hidden(request, SPAN_OF(sent->secrets[i]->value));
	for (size_t i = 0; mount && i < mount->n_mount_flags; i++)
		for (char *rest = from_password(mount->mount_flags[i]), *piece;
		     (piece = strsep(&rest, ",="));)
			require_hidden(request, WIRE_SPAN(piece, strlen(piece)));
}

static void check_setup(const struct request *request, struct wire_span message, bool plain)
{
	struct wire_span edited = wire_buffer_span(&request->message);
	AUTO_VIEW struct view given = view_of(request->level, message);
	AUTO_VIEW struct view sent = view_of(request->level, edited);
	size_t ours = count_entries(&given, keys_is_ours);

	require(same_bytes(request->volume_id, SPAN_OF(sent.id)));
	require(same_bytes(request->path, SPAN_OF(sent.path)));
	require(same_bytes(request->staging_path, SPAN_OF(sent.staging_path)));
	require(request->complete == (sent.id.len && sent.path.len && sent.capability));
	require(!count_entries(&sent, keys_is_ours));
	require(sent.context_count == given.context_count - ours);
	require(!plain || ours || same_bytes(edited, message));
	require(ownership_spec_is_empty(&request->spec) ||
		!(request->traits.block ||
		  (request->traits.read_only && request->spec.method == OWN_METHOD_WALK)));
	require_rest_unchanged(request, message);
	check_secrets(request, &sent);
}

static void check_teardown(const struct request *request, struct wire_span message)
{
	Csi__V1__NodeUnpublishVolumeRequest *sent =
		csi__v1__node_unpublish_volume_request__unpack(NULL, message.size, message.data);

	require(sent && same_bytes(wire_buffer_span(&request->message), message));
	require(same_bytes(request->volume_id, SPAN_OF(sent->volume_id)));
	require(same_bytes(request->path, SPAN_OF(sent->target_path)));
	protobuf_c_message_free_unpacked(&sent->base, NULL);
}

static void check_request(enum level level, bool is_setup, struct wire_span message,
			  const struct settings *settings, const struct plugin_facts *facts)
{
	struct err e;
	struct request *request = request_new(level, is_setup, message, settings, facts, &e);

	if (!request) {
		require_refusal(&e);
		return;
	}
	if (is_setup)
		check_setup(request, message, !settings->mount_group && !facts->mount_group);
	else
		check_teardown(request, message);
	check_path(level, request->path);
	request_free(request);
}

/* The keys of a new volume mean the same once they are in its context. */
static void check_create(struct wire_span message)
{
	AUTO_WIRE struct wire_buffer context = { 0 };
	struct ownership_spec asked = { 0 }, kept = { 0 };
	struct err e;

	if (keys_parse(&asked, message, CREATE_PARAMETERS, &e) < 0) {
		require_refusal(&e);
		return;
	}
	keys_copy(&context, VOLUME_CONTEXT, message, CREATE_PARAMETERS);
	require_ok(keys_parse(&kept, wire_buffer_span(&context), VOLUME_CONTEXT, &e) == 0);
	require(ownership_spec_equal(&asked, &kept));
}

static void check_answer(struct wire_span answer)
{
	struct plugin_facts facts = { 0 };

	for (enum plugin_question question = 0; question < QUESTION_COUNT; question++) {
		bool learned = facts_learn(&facts, question, &answer) == 0;

		require(learned == facts.known[question]);
	}
	require_printable(facts.name);
	require_printable(facts.version);
	require(facts_probe_is_ready(answer) || answer.size > 0);
}

void fuzz_one(struct wire_span input)
{
	unsigned choice = take_number(&input, 1);
	const struct plugin_facts facts = { .mount_group = choice & 1 };
	const struct settings settings = {
		.mount_group = choice & 2,
		.ownership = { .has_group = choice & 4, .group = 999, .has_owner = choice & 8 },
		.fs_group_policy = (choice >> 4) % 3,
	};

	check_request(LEVEL_STAGE, true, input, &settings, &facts);
	check_request(LEVEL_PUBLISH, true, input, &settings, &facts);
	check_request(LEVEL_PUBLISH, false, input, &settings, &facts);
	check_create(input);
	check_answer(input);
}
