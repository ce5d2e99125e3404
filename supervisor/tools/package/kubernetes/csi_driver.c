#include "supervisor/tools/package/kubernetes/csi_driver.h"

#include <string.h>

#include "nsutil/log.h"
#include "nsutil/path.h"

void csi_driver_add(struct document *out, const char *name, bool attach_required, bool pod_info,
		    const json_t *options)
{
	document_add(out,
		     "apiVersion: storage.k8s.io/v1\n"
		     "kind: CSIDriver\n"
		     "metadata:\n"
		     "  name: %q\n"
		     "spec:\n"
		     "  attachRequired: %s\n"
		     "  podInfoOnMount: %s\n"
		     "  fsGroupPolicy: %s\n",
		     name, attach_required ? "true" : "false", pod_info ? "true" : "false",
		     json_string_value(json_object_get(options, "fs-group-policy")) ?: "File");
}

json_t *csi_driver_policies(const struct manifest_stream *stream)
{
	json_auto_t *policies = json_object();

	for (size_t i = 0; i < stream->object_count; i++) {
		const struct yaml_node *node = stream->objects[i].node;
		const char *name = yaml_text_of(yaml_member(node, "metadata"), "name");
		const char *policy = yaml_text_of(yaml_member(node, "spec"), "fsGroupPolicy");

		if (strcmp(stream->objects[i].kind, "CSIDriver") == 0 &&
		    json_object_set_new(policies, name, json_string(policy)) < 0)
			return NULL;
	}
	return json_incref(policies);
}

static bool serves_several(const struct workload *workload, const struct container *plugin)
{
	size_t count = 0;

	for (size_t i = 0; i < workload->socket_count; i++)
		count += workload->sockets[i].plugin == plugin;
	return count > 1;
}

/* Only the running plugin knows its name for sure. Most name their socket's directory after it.
 * Returns NULL if nothing else speaks for that. */
static const char *find_name(const struct workload *workload, const struct plugin_socket *socket,
			     const struct settings *settings, const json_t *policies)
{
	static const char *const flags[] = { "drivername", "driver-name", "csi-name" };
	const char *dir = path_last_name(socket->dir);

	if (serves_several(workload, socket->plugin))
		return dir;
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		const char *name = words_flag(socket->plugin->words, flags[i]);

		if (name && *name && !strchr(name, '$'))
			return name;
	}
	if (json_object_get(policies, dir))
		return dir;
	return settings->name ?: recipe_text(socket->recipe, "driver");
}

static bool has_mount_group(const struct plugin_socket *socket, const json_t *options)
{
	const char *given = json_string_value(json_object_get(options, "mount-group"));

	return strcmp(given ?: container_variable(socket->plugin, "NSSUP_MOUNT_GROUP"), "true") ==
	       0;
}

int csi_driver_check(const struct workload *workload, const struct plugin_socket *socket,
		     const struct settings *settings, const json_t *options, json_t *policies,
		     struct document *added, struct err *e)
{
	const char *name = find_name(workload, socket, settings, policies);
	const char *policy = name ? json_string_value(json_object_get(policies, name)) : NULL;

	if (policy && strcmp(policy, "File") != 0 && !has_mount_group(socket, options))
		log_warn("under the CSIDriver '%.100s', kubelet skips fsGroup on %s; if pods that "
			 "are not root must write there, give --mount-group",
			 name,
			 strcmp(policy, "None") == 0
				 ? "every volume"
				 : "volumes that have no fsType or are not ReadWriteOnce");
	if (!policy && !settings->add_csi_driver)
		log_warn(
			"the input has no CSIDriver for '%.100s'; unless the cluster has one, pods "
			"wait for an attachment, and fsGroup is skipped on many volumes: --wrap "
			"--add-csi-driver adds one",
			name ?: workload->name);
	if (policy || !settings->add_csi_driver)
		return 0;
	if (!name)
		return err_set(e, ERR_INVALID, 0,
			       "--add-csi-driver: give the name of its driver with --name");

	bool from_recipe = socket->recipe && !settings_is_set(settings, "attach-required");
	document_add(added, "---\n");
	/* With no CSIDriver the plugin was told nothing of pods, and may refuse such keys. */
	csi_driver_add(added, name,
		       from_recipe ? socket->recipe->attach_required : settings->attach_required,
		       false, options);
	return json_object_set_new_nocheck(policies, name, json_string("File")) < 0 ? err_nomem(e)
										    : 0;
}
