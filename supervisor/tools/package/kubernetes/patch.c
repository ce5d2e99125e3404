/* `nssup package kubernetes --patch FILE`: a strategic merge patch that puts nssup into a driver's
 * own DaemonSet.
 *
 * The plugin keeps its arguments and its socket, so other sidecars still reach it. nssup serves a
 * second socket beside that one, and registers it with kubelet. */
#include <string.h>

#include "nsutil/path.h"
#include "supervisor/tools/package/kubernetes/daemon_set.h"
#include "supervisor/tools/package/kubernetes/pod.h"
#include "supervisor/tools/package/package.h"

static const struct deployment_rules rules = {
	.target = "package kubernetes --patch",
	.needs = "patch bundle-image",
	.takes = "output container kubelet-dir",
	.fixes = "",
};

static bool is_shared(const struct daemon_set *set, const struct pod *pod, const char *below)
{
	char path[2 * PATH_MAX];

	snprintf(path, sizeof path, "%s%s", pod->kubelet_dir, below);
	return container_shares(set->plugin, path);
}

static int plan(struct pod *pod, const struct daemon_set *set, struct err *e)
{
	char state_name[NAME_MAX + 1];

	snprintf(state_name, sizeof state_name, "%s%s%s", set->namespace ?: "",
		 set->namespace ? "." : "", set->name);
	if (strchr(state_name, '/') || *state_name == '.')
		return err_set(e, ERR_INVALID, 0, "'%s' is not the name of a DaemonSet",
			       state_name);
	if (pod_find_places(pod, *set->kubelet_dir ? set->kubelet_dir : KUBELET_DIR, state_name,
			    e) < 0)
		return -1;
	snprintf(pod->socket_dir, sizeof pod->socket_dir, "%.*s",
		 (int)path_parent_length(set->socket, strlen(set->socket)), set->socket);
	pod->plugin_socket = path_last_name(set->socket);
	pod->port = set->port ?: POD_HTTP_PORT;
	pod->stages = is_shared(set, pod, KUBELET_STAGING);
	if (!is_shared(set, pod, KUBELET_PODS) && pod->settings->target_roots.count == 0)
		return yaml_fail(e, set->plugin,
				 "the container '%s' has no Bidirectional mount that holds "
				 "'%s" KUBELET_PODS "'; check --container and --kubelet-dir",
				 yaml_text_of(set->plugin, "name"), pod->kubelet_dir);
	if (!set->host_network && pod_probes_by_host(pod))
		return err_set(
			e, ERR_INVALID, 0,
			"--http-endpoint: kubelet cannot probe that address in a pod that is "
			"not on the host's network; give :PORT");
	return pod_check_socket(pod, e);
}

/* Its own words are kept as they are, with the variables in them. */
static int add_plugin(struct document *out, const struct daemon_set *set, char *const *given,
		      struct err *e)
{
	const struct yaml_node *command = yaml_member(set->plugin, "command");

	if (!given && (!command || command->count == 0))
		return yaml_fail(e, set->plugin,
				 "the container '%s' runs its image's entrypoint; give that after "
				 "'--', as 'docker image inspect' shows it",
				 yaml_text_of(set->plugin, "name"));
	document_add(out, "      containers:\n        - name: %q\n",
		     yaml_text_of(set->plugin, "name"));
	pod_add_command(out);
	for (char *const *word = given; word && *word; word++)
		document_add(out, POD_WORD, *word);
	for (const struct yaml_node *word = given ? NULL : command->first; word;
	     word = word->next) {
		if (yaml_expect(word, YAML_KIND_TEXT, e) < 0)
			return -1;
		document_add(out, "            - %q\n", word->text);
	}
	return 0;
}

static void add_removal(struct document *out, const struct yaml_node *container)
{
	if (container)
		document_add(out, "        - name: %q\n          $patch: delete\n",
			     yaml_text_of(container, "name"));
}

int patch_write(const struct settings *settings, const struct arguments *arguments, struct err *e)
{
	AUTO_DOCUMENT struct document out = { .format = DOCUMENT_KUBERNETES };
	json_auto_t *given = deployment_options(&rules, settings, e);
	struct pod pod = { .settings = settings, .options = given, .socket = "nssup.sock" };
	struct daemon_set set;
	AUTO_YAML struct yaml_node *root =
		given ? daemon_set_read(&set, settings->patch, settings->container, e) : NULL;

	if (!root || plan(&pod, &set, e) < 0)
		return -1;
	document_add(&out, "apiVersion: apps/v1\nkind: DaemonSet\nmetadata:\n  name: %q\n",
		     set.name);
	if (set.namespace)
		document_add(&out, "  namespace: %q\n", set.namespace);
	document_add(&out, "spec:\n  template:\n    spec:\n");
	pod_add_own_fields(&out, &pod);
	if (add_plugin(&out, &set, arguments->plugin, e) < 0)
		return -1;
	pod_add_environment(&out, &pod);
	pod_add_probes(&out, &pod, true);
	pod_add_mounts(&out, &pod);
	add_removal(&out, set.registrar);
	add_removal(&out, set.liveness);
	pod_add_volumes(&out, &pod);
	return document_save(&out, settings->output, e);
}
