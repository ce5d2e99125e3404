/* A stream of Kubernetes manifests, as `nssup package kubernetes --wrap` reads and rewrites it. */
#include "selftests/fuzz/harness.h"
#include "supervisor/tools/package/kubernetes/merge.h"
#include "supervisor/tools/package/kubernetes/workload.h"
#include "supervisor/tools/package/kubernetes/wrap.h"

static struct settings settings;
static struct catalogue catalogue;

void fuzz_start(void)
{
	struct err e;

	require_ok(settings_init(&settings, FOR_PACKAGE | FOR_RUN, &e) == 0);
	require_ok(settings_set(&settings, "bundle-image", "nssup:1", SOURCE_OPTION, &e) == 0);
	require_ok(catalogue_open(&catalogue, &settings, &e) == 0);
	settings.wrap = settings.wrap_controllers = true;
}

static int wrap(struct manifest_stream *stream, struct wire_span text, struct document *out,
		struct err *e)
{
	json_auto_t *given = json_pack("{s:s}", "heal", "workloads");

	require(given);
	if (manifests_parse(stream, "input", text, e) < 0)
		return -1;
	return wrap_stream(stream, &catalogue, &settings, given, NULL, out, e);
}

static void require_nothing_else_changed(const struct manifest_stream *before,
					 const struct manifest_stream *after)
{
	require(after->object_count == before->object_count);
	for (size_t i = 0; i < before->object_count; i++) {
		const struct stream_object *old = &before->objects[i], *new = &after->objects[i];

		require(!old->patch == !new->patch);
		require(old->patch || merge_same_value(old->node, new->node));
	}
}

void fuzz_one(struct wire_span input)
{
	AUTO_STREAM struct manifest_stream first = { 0 }, second = { 0 };
	AUTO_DOCUMENT struct document once = { .format = DOCUMENT_KUBERNETES },
				      twice = { .format = DOCUMENT_KUBERNETES };
	struct err e;

	if (wrap(&first, input, &once, &e) < 0) {
		require_refusal(&e);
		return;
	}
	require_ok(wrap(&second, wire_buffer_span(&once.text), &twice, &e) == 0);
	require(same_bytes(wire_buffer_span(&once.text), wire_buffer_span(&twice.text)));
	require_nothing_else_changed(&first, &second);
}
