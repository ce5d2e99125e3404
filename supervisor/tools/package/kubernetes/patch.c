#include "supervisor/tools/package/kubernetes/patch.h"

#include <string.h>

#include "nsutil/log.h"
#include "nsutil/path.h"
#include "supervisor/config/options.h"
#include "supervisor/tools/package/kubernetes/keepers.h"

#define CONTAINER "        - name: %q\n"
/* A word of the manifest's own keeps the variables in it. */
#define OWN_WORD "            - %q\n"

struct patch {
	struct document *out;
	const struct workload *workload;
	struct patch_context *context;
	struct pod pods[WORKLOAD_MAX_SOCKETS]; /* one nssup for each of the workload's sockets */
	struct ports pod_ports;
};

static void patch_free(struct patch *patch)
{
	for (size_t i = 0; patch && i < ARRAY_SIZE(patch->pods); i++)
		json_decref(patch->pods[i].options);
	free(patch);
}
DEFINE_CLEANUP(struct patch *, patch_free)

static bool is_shared(const struct container *plugin, const struct pod *pod, const char *below)
{
	char path[PATH_MAX];

	return path_join(path, pod->kubelet_dir, below) && container_shares(plugin, path);
}

/* The command line beats the manifest's own variables, and those beat the recipe. */
static int add_recipe(const struct patch *patch, struct pod *pod,
		      const struct plugin_socket *socket, struct err *e)
{
	const char *name;
	json_t *value;
	void *next;

	if (!pod->outer &&
	    deployment_add_recipe(socket->recipe, socket->plugin->image, pod->options, e) < 0)
		return -1;
	json_object_foreach_safe(pod->options, next, name, value)
	{
		char variable[OPTION_LABEL_SIZE];

		option_label(variable, option_find(name, strlen(name)), SOURCE_VARIABLE);
		if (*container_variable(socket->plugin, variable) &&
		    !json_object_get(patch->context->given, name))
			json_object_del(pod->options, name);
	}
	return 0;
}

static int find_places(const struct patch *patch, struct pod *pod,
		       const struct plugin_socket *socket, struct err *e)
{
	const struct workload *workload = patch->workload;
	const char **user = &patch->context->directories_user;
	char state_name[NAME_MAX + 1], driver[NAME_MAX + 1] = "";

	if (settings_is_set(pod->settings, "state-dir") || settings_secret_store(pod->settings)) {
		if (*user && *user != workload->name)
			return err_set(
				e, ERR_INVALID, 0,
				"it cannot share --state-dir or --secret-store with '%.200s'; "
				"wrap the drivers one at a time",
				*user);
		*user = workload->name;
	}
	snprintf(state_name, sizeof state_name, "%s%s%s", workload->namespace ?: "",
		 workload->namespace ? "." : "", workload->name);
	/* Not by its number, or a driver that is turned off would leave its state to the next. */
	if (workload->socket_count > 1)
		snprintf(driver, sizeof driver, ".%s", socket->registrar->name);
	return pod_find_places(pod, workload->kubelet_dir, state_name, driver, e);
}

static int plan_node(struct patch *patch, struct pod *pod, const struct plugin_socket *socket,
		     struct err *e)
{
	bool host_network = patch->workload->host_network;

	if (add_recipe(patch, pod, socket, e) < 0 || find_places(patch, pod, socket, e) < 0 ||
	    ports_choose(host_network ? &patch->context->host_ports : &patch->pod_ports, pod,
			 patch->workload, socket, e) < 0)
		return -1;
	pod->stages = is_shared(socket->plugin, pod, KUBELET_STAGING);
	if (!is_shared(socket->plugin, pod, KUBELET_PODS) && pod->settings->target_roots.count == 0)
		return yaml_fail(e, socket->plugin->node,
				 "the container '%.100s' has no Bidirectional mount that holds "
				 "'%s" KUBELET_PODS "'; check --container and --kubelet-dir",
				 socket->plugin->name, pod->kubelet_dir);
	if (!host_network && pod_probes_by_host(pod))
		return err_set(
			e, ERR_INVALID, 0,
			"--http-endpoint: kubelet cannot probe that address in a pod that is "
			"not on the host's network; give :PORT");
	return 0;
}

/* These are woven into its volumes and probes. */
static void keep_places(const struct workload *workload, const struct pod *pod)
{
	static const char *const places[] = { "state-dir", "secret-store", "http-endpoint",
					      "kubelet-dir" };

	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		json_object_del(pod->options, places[i]);
		if (!pod->controller && settings_is_set(pod->settings, places[i]))
			log_warn("%s '%.200s' has nssup already, and keeps its --%s; to change "
				 "that, wrap the driver's own manifest",
				 workload->kind, workload->name, places[i]);
	}
}

static int plan(struct patch *patch, size_t index, struct err *e)
{
	const struct workload *workload = patch->workload;
	const struct plugin_socket *socket = &workload->sockets[index];
	struct pod *pod = &patch->pods[index];
	char suffix[sizeof pod->suffix] = "";

	*pod = (struct pod){
		.settings = patch->context->settings,
		.options = socket->node ? json_copy(patch->context->given) : json_object(),
		.controller = !socket->node,
		.plugin_socket = socket->name,
	};
	if (!pod->options)
		return err_nomem(e);
	if (workload->wrapped) {
		keep_places(workload, pod);
		snprintf(pod->socket, sizeof pod->socket, "%s", socket->name);
		return 0;
	}
	for (size_t i = 0; i < index; i++)
		pod->outer |= workload->sockets[i].plugin == socket->plugin;
	if (index > 0)
		snprintf(suffix, sizeof suffix, "-%c", (char)('1' + index));
	memcpy(pod->suffix, suffix, sizeof suffix);
	snprintf(pod->socket, sizeof pod->socket, "nssup%s.sock", suffix);
	snprintf(pod->socket_dir, sizeof pod->socket_dir, "%s", socket->dir);
	if (socket->node && plan_node(patch, pod, socket, e) < 0)
		return -1;
	return pod_check_socket(pod, e);
}

static bool has_daemon_set(const struct manifest_stream *stream, const char *name,
			   const char *namespace)
{
	for (size_t i = 0; i < stream->object_count; i++) {
		const struct yaml_node *metadata = yaml_member(stream->objects[i].node, "metadata");

		if (strcmp(stream->objects[i].kind, "DaemonSet") == 0 &&
		    strcmp(yaml_text_of(metadata, "name"), name) == 0 &&
		    strcmp(yaml_text_of(metadata, "namespace"), namespace ?: "") == 0)
			return true;
	}
	return false;
}

/* Of a workload that has nssup already. */
static void read_state_dir(const struct workload *workload, const struct container *plugin,
			   struct pod *pod)
{
	YAML_FOREACH(mount, plugin->node, "volumeMounts")
		YAML_FOREACH(volume, workload->pod, "volumes")
			if (strcmp(yaml_text_of(mount, "mountPath"), POD_STATE_DIR) == 0 &&
			    strcmp(yaml_text_of(mount, "name"), yaml_text_of(volume, "name")) == 0)
				snprintf(pod->state_dir, sizeof pod->state_dir, "%s",
					 yaml_text_of(yaml_member(volume, "hostPath"), "path"));
}

static int plan_keepers(struct patch *patch, size_t index, struct err *e)
{
	const struct workload *workload = patch->workload;
	const struct patch_context *context = patch->context;
	struct pod *pod = &patch->pods[index];
	char name[NAME_MAX + 1];

	if (pod->outer || !keepers_are_needed(pod))
		return 0;
	if (workload->wrapped)
		read_state_dir(workload, workload->sockets[index].plugin, pod);
	if (!context->new_objects || !*pod->state_dir) {
		log_warn("the keepers of '%.200s' will end with its pod; to keep them through a "
			 "rollout, give the driver's own manifest to --wrap",
			 workload->name);
		return 0;
	}
	snprintf(name, sizeof name, "%.200s" KEEPERS_ENDING, workload->name);
	if (index > 0)
		snprintf(name + strlen(name), sizeof name - strlen(name), "-%zu", index + 1);
	if (!has_daemon_set(context->stream, name, workload->namespace))
		keepers_add(context->new_objects, pod, name, workload->namespace, workload->pod);
	return keepers_name_socket(pod, e);
}

static int add_own_words(struct document *out, const struct container *container, const char *list,
			 struct err *e)
{
	YAML_FOREACH(word, container->node, list) {
		if (yaml_expect(word, YAML_KIND_TEXT, e) < 0)
			return -1;
		document_add(out, OWN_WORD, word->text);
	}
	return 0;
}

static int add_given_words(const struct patch *patch, const struct container *plugin, struct err *e)
{
	const char **image = &patch->context->entrypoint_image;

	if (*image && strcmp(*image, plugin->image) != 0)
		return err_set(e, ERR_INVALID, 0,
			       "the words after '--' cannot start both '%.150s' and '%.150s'; give "
			       "their entrypoints with --catalogue",
			       *image, plugin->image);
	*image = plugin->image;
	for (char *const *word = patch->context->entrypoint; *word; word++)
		document_add(patch->out, POD_WORD, *word);
	return 0;
}

/* A `command` takes the place of the image's entrypoint, so that must be written out. */
static int add_program(const struct patch *patch, const struct plugin_socket *socket, struct err *e)
{
	const struct container *plugin = socket->plugin;
	const json_t *entrypoint = socket->recipe ? socket->recipe->entrypoint : NULL;

	if (patch->context->entrypoint)
		return add_given_words(patch, plugin, e);
	if (yaml_items_of(plugin->node, "command"))
		return add_own_words(patch->out, plugin, "command", e);
	if (!entrypoint || json_array_size(entrypoint) + json_array_size(plugin->words) == 0)
		return yaml_fail(
			e, plugin->node,
			"the container '%.63s' runs its image's entrypoint; give that after '--', "
			"or with --catalogue, also if there is none. This shows it: docker image "
			"inspect --format '{{json .Config.Entrypoint}}' %.200s",
			plugin->name, plugin->image);
	for (size_t i = 0; i < json_array_size(entrypoint); i++)
		document_add(patch->out, POD_WORD,
			     json_string_value(json_array_get(entrypoint, i)));
	return 0;
}

static bool is_outer_of(const struct patch *patch, size_t other, size_t index)
{
	return patch->pods[other].outer &&
	       patch->workload->sockets[other].plugin == patch->workload->sockets[index].plugin;
}

static int add_plugin(const struct patch *patch, size_t index, struct err *e)
{
	const struct plugin_socket *socket = &patch->workload->sockets[index];
	const struct pod *pod = &patch->pods[index];
	struct document *out = patch->out;

	document_add(out, CONTAINER, socket->plugin->name);
	if (patch->workload->wrapped) {
		/* An empty list would delete the container's own. */
		if (json_object_size(pod->options) > 0)
			document_add(out, "          env:\n");
		pod_add_options(out, pod);
		return 0;
	}
	pod_add_command(out);
	for (size_t i = 0; i < patch->workload->socket_count; i++)
		if (is_outer_of(patch, i, index))
			pod_add_outer_words(out, &patch->pods[i]);
	document_add(out, POD_WORD, "--");
	if (add_program(patch, socket, e) < 0)
		return -1;
	pod_add_environment(out, pod);
	if (socket->node)
		pod_add_probes(out, pod, socket->plugin->node);
	pod_add_mounts(out, pod);
	for (size_t i = 0; i < patch->workload->socket_count; i++)
		if (is_outer_of(patch, i, index))
			pod_add_driver_mounts(out, &patch->pods[i]);
	return 0;
}

/* Of two such flags the last counts. */
static int redirect_provisioner(struct document *out, const struct container *provisioner,
				const struct pod *pod, struct err *e)
{
	struct socket_address address;

	if (!container_find_socket(provisioner, &address) ||
	    strcmp(path_last_name(address.path), pod->socket) == 0)
		return 0;
	address.path[path_parent_length(address.path, strlen(address.path))] = '\0';
	document_add(out, CONTAINER "          args:\n", provisioner->name);
	if (add_own_words(out, provisioner, "args", e) < 0)
		return -1;
	document_add(out, "            - \"--csi-address=%s/%s\"\n", address.path, pod->socket);
	return 0;
}

static void add_removal(struct document *out, const struct container *container)
{
	if (container)
		document_add(out, CONTAINER "          $patch: delete\n", container->name);
}

static int add_containers(const struct patch *patch, struct err *e)
{
	const struct workload *workload = patch->workload;

	document_add(patch->out, "      containers:\n");
	for (size_t i = 0; i < workload->socket_count; i++) {
		const struct plugin_socket *socket = &workload->sockets[i];

		if (!patch->pods[i].outer && add_plugin(patch, i, e) < 0)
			return -1;
		if (socket->provisioner &&
		    redirect_provisioner(patch->out, socket->provisioner, &patch->pods[i], e) < 0)
			return -1;
		if (!workload->wrapped) {
			add_removal(patch->out, socket->registrar);
			add_removal(patch->out, socket->liveness);
		}
	}
	return 0;
}

/* The bundle's image names no user, and kubelet would not start it as root in such a pod. */
static bool needs_a_user(const struct workload *workload)
{
	const struct yaml_node *security = yaml_member(workload->pod, "securityContext");

	return strcasecmp(yaml_text_of(security, "runAsNonRoot"), "true") == 0 &&
	       !*yaml_text_of(security, "runAsUser");
}

int patch_add(struct document *out, const struct workload *workload, struct patch_context *context,
	      struct err *e)
{
	__attribute__((cleanup(patch_free_indirect))) struct patch *patch =
		err_calloc(sizeof *patch, e);
	bool host_pids = false;

	if (!patch)
		return -1;
	patch->out = out;
	patch->workload = workload;
	patch->context = context;
	for (size_t i = 0; i < workload->socket_count; i++) {
		if (plan(patch, i, e) < 0 || plan_keepers(patch, i, e) < 0)
			return -1;
		host_pids |= deployment_needs_host_pids(patch->pods[i].options);
	}

	document_add(out, "spec:\n  template:\n    spec:\n");
	pod_add_own_fields(out, context->settings, host_pids);
	if (!workload->wrapped)
		pod_add_init_details(out, needs_a_user(workload));
	if (add_containers(patch, e) < 0)
		return -1;
	if (workload->wrapped)
		return 0;
	pod_add_volumes(out, &patch->pods[0]);
	for (size_t i = 1; i < workload->socket_count; i++)
		pod_add_driver_volumes(out, &patch->pods[i]);
	return 0;
}
