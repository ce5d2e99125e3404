/* `nssup package kubernetes --wrap` and `--patch FILE`. Both make the same patches: one applies
 * them, and the other prints them. */
#include "supervisor/tools/package/kubernetes/wrap.h"

#include <string.h>

#include "nsutil/log.h"
#include "supervisor/tools/package/kubernetes/csi_driver.h"
#include "supervisor/tools/package/kubernetes/patch.h"
#include "supervisor/tools/package/kubernetes/print.h"
#include "supervisor/tools/package/package.h"

#define NO_PLUGIN                                                                                  \
	"the input holds no CSI node plugin: no container of a DaemonSet has "                     \
	"--" REGISTRATION_FLAG
#define PATCH_REMEDY "give the output of: kubectl get daemonset NAME --namespace NAMESPACE -o yaml"
#define BOTH_TAKE "output container kubelet-dir wrap wrap-controllers"

static const struct deployment_rules patch_rules = {
	.target = "package kubernetes --patch",
	.needs = "patch bundle-image",
	.takes = BOTH_TAKE,
	.fixes = "",
}, wrap_rules = {
	.target = "package kubernetes --wrap",
	.needs = "bundle-image",
	.takes = BOTH_TAKE " add-csi-driver name attach-required",
	.fixes = "",
};

struct wrap {
	struct patch_context context;
	const struct catalogue *catalogue;
	json_t *policies;
	struct document *patches, *new_objects;
	size_t count; /* of workloads with a plugin */
	bool container_found;
};

static int print_patch(struct wrap *wrap, const struct workload *workload, struct err *e)
{
	document_add(wrap->patches, "apiVersion: apps/v1\nkind: %s\nmetadata:\n  name: %q\n",
		     workload->kind, workload->name);
	if (workload->namespace)
		document_add(wrap->patches, "  namespace: %q\n", workload->namespace);
	return patch_add(wrap->patches, workload, &wrap->context, e);
}

static int set_patch(struct wrap *wrap, const struct workload *workload,
		     struct stream_object *object, struct err *e)
{
	AUTO_DOCUMENT struct document patch = { .format = DOCUMENT_KUBERNETES };

	if (patch_add(&patch, workload, &wrap->context, e) < 0 || document_check(&patch, e) < 0)
		return -1;
	return manifests_set_patch(object, wire_buffer_span(&patch.text), e);
}

static int wrap_workload(struct wrap *wrap, struct stream_object *object, struct err *e)
{
	const struct settings *settings = wrap->context.settings;
	AUTO_WORKLOAD struct workload workload = { 0 };

	if (workload_read(&workload, object, wrap->catalogue, settings, e) < 0)
		return -1;
	if (workload.socket_count == 0)
		return 0;
	if (wrap->count++ > 0 && !settings->wrap)
		document_add(wrap->patches, "---\n");
	if ((settings->wrap ? set_patch(wrap, &workload, object, e)
			    : print_patch(wrap, &workload, e)) < 0)
		return -1;
	for (size_t i = 0; i < workload.socket_count; i++) {
		const struct plugin_socket *socket = &workload.sockets[i];

		wrap->container_found |= settings->container &&
					 strcmp(settings->container, socket->plugin->name) == 0;
		if (socket->node &&
		    csi_driver_check(&workload, socket, settings, wrap->context.given,
				     wrap->policies, wrap->new_objects, e) < 0)
			return -1;
	}
	return 0;
}

/* kubectl takes either YAML or JSON, but not one after the other. */
static int append_objects(struct wire_buffer *out, const struct manifest_stream *stream,
			  const struct document *objects, struct err *e)
{
	AUTO_STREAM struct manifest_stream added = { 0 };

	if (document_check(objects, e) < 0)
		return -1;
	if (objects->text.size == 0)
		return 0;
	if (out->size > 0 && out->data[out->size - 1] != '\n')
		print_text(out, "\n");
	if (!manifests_is_json(stream)) {
		wire_append(out, objects->text.data, objects->text.size);
		return 0;
	}
	if (manifests_parse(&added, "the new objects", wire_buffer_span(&objects->text), e) < 0)
		return -1;
	for (size_t i = 0; i < added.object_count; i++) {
		print_flow(out, added.objects[i].node);
		print_text(out, "\n");
	}
	return 0;
}

int wrap_stream(struct manifest_stream *stream, const struct catalogue *catalogue,
		const struct settings *settings, json_t *given, char *const *entrypoint,
		struct document *out, struct err *e)
{
	AUTO_DOCUMENT struct document new_objects = { .format = DOCUMENT_KUBERNETES };
	json_auto_t *policies = csi_driver_policies(stream);
	struct wrap wrap = {
		.context = { .settings = settings,
			     .given = given,
			     .entrypoint = entrypoint,
			     .stream = stream,
			     .new_objects = settings->wrap ? &new_objects : NULL },
		.catalogue = catalogue,
		.policies = policies,
		.patches = out,
		.new_objects = &new_objects,
	};

	if (!policies)
		return err_nomem(e);
	ports_note_wrapped(&wrap.context.host_ports, stream);
	for (size_t i = 0; i < stream->object_count; i++) {
		struct stream_object *object = &stream->objects[i];

		if (workload_pod(object) && wrap_workload(&wrap, object, e) < 0)
			return err_wrap(
				e, "%s '%.100s'", object->kind,
				yaml_text_of(yaml_member(object->node, "metadata"), "name"));
	}
	if (wrap.count > 0 && settings->container && !wrap.container_found)
		return err_set(e, ERR_INVALID, 0,
			       "--container: the input has no plugin named '%.100s'",
			       settings->container);
	if (!settings->wrap)
		return wrap.count > 0 ? 0 : err_set(e, ERR_INVALID, 0, NO_PLUGIN "; " PATCH_REMEDY);
	if (wrap.count == 0)
		log_warn(NO_PLUGIN "; it passes through unchanged");
	if (manifests_write(stream, &out->text, e) < 0)
		return -1;
	return append_objects(&out->text, stream, &new_objects, e);
}

int package_wrap(const struct settings *settings, const struct arguments *arguments, struct err *e)
{
	AUTO_DOCUMENT struct document out = { .format = DOCUMENT_KUBERNETES };
	AUTO_STREAM struct manifest_stream stream = { 0 };
	AUTO_CATALOGUE struct catalogue catalogue = { 0 };
	json_auto_t *given =
		deployment_options(settings->wrap ? &wrap_rules : &patch_rules, settings, e);

	if (!given || pod_complete_options(given, e) < 0 ||
	    catalogue_open(&catalogue, settings, e) < 0)
		return -1;
	if (manifests_read(&stream, settings->wrap ? "-" : settings->patch, e) < 0)
		return settings->wrap ? -1 : err_hint(e, PATCH_REMEDY);
	if (wrap_stream(&stream, &catalogue, settings, given, arguments->plugin, &out, e) < 0)
		return -1;
	return document_save(&out, settings->output, e);
}
