#include <string.h>

#include "supervisor/tools/package/kubernetes/csi_driver.h"
#include "supervisor/tools/package/kubernetes/keepers.h"
#include "supervisor/tools/package/kubernetes/pod.h"
#include "supervisor/tools/package/package.h"

#define LABEL_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789"
#define POD_LABELS "{app.kubernetes.io/name: %q, app.kubernetes.io/component: node}"
#define FS_TYPE_KEY "csi.storage.k8s.io/fstype"

enum {
	NAME_LIMIT = 63
};

static const struct deployment_rules rules = {
	.target = "package kubernetes",
	.needs = "name image bundle-image",
	.takes = "output namespace kubelet-dir attach-required rbac-get storage-class "
		 "default-class " DEPLOYMENT_VOLUME_OPTIONS,
	.fixes = "",
};

struct manifests {
	const struct settings *settings;
	const char *namespace;
	char stem[NAME_LIMIT + 1]; /* the driver's name without dots, as pods' names want it */
	struct pod pod;
	struct document *out;
};

static int check_name(const char *option, const char *name, bool dots, struct err *e)
{
	bool valid = strlen(name) <= NAME_LIMIT;

	for (const char *part = name; valid; part++) {
		size_t length = strspn(part, LABEL_CHARACTERS "-");

		valid = length > 0 && *part != '-' && part[length - 1] != '-';
		part += length;
		if (valid && !*part)
			return 0;
		valid = valid && dots && *part == '.';
	}
	return err_set(
		e, ERR_INVALID, 0,
		"--%s: Kubernetes would refuse '%.100s'; it takes up to %d lower-case letters "
		"and digits, with '-'%s between them",
		option, name, NAME_LIMIT, dots ? " or '.'" : "");
}

static int check_names(const struct manifests *manifests, struct err *e)
{
	const struct settings *settings = manifests->settings;

	if (check_name("name", settings->name, true, e) < 0 ||
	    check_name("namespace", manifests->namespace, false, e) < 0 ||
	    check_name("storage-class", settings->storage_class ?: settings->name, true, e) < 0)
		return -1;
	for (size_t i = 0; i < settings->rbac_get.count; i++)
		if (check_name("rbac-get", settings->rbac_get.items[i], true, e) < 0)
			return -1;
	for (size_t i = 0; i < settings->parameters.count; i++)
		if (settings->fs_type &&
		    strcmp(settings->parameters.items[i].key, FS_TYPE_KEY) == 0)
			return err_set(e, ERR_INVALID, 0,
				       "give either --fs-type or the parameter " FS_TYPE_KEY);
	return 0;
}

static void add_head(const struct manifests *manifests, const char *version, const char *kind,
		     bool namespaced)
{
	document_add(manifests->out, "---\napiVersion: %s\nkind: %s\nmetadata:\n  name: %s-node\n",
		     version, kind, manifests->stem);
	if (namespaced)
		document_add(manifests->out, "  namespace: %q\n", manifests->namespace);
}

/* nssup itself never calls the API server. */
static void add_account(const struct manifests *manifests)
{
	static const char rbac[] = "rbac.authorization.k8s.io/v1";
	const struct text_list *resources = &manifests->settings->rbac_get;

	add_head(manifests, "v1", "ServiceAccount", true);
	document_add(manifests->out, "automountServiceAccountToken: %s\n",
		     resources->count ? "true" : "false");
	if (resources->count == 0)
		return;

	add_head(manifests, rbac, "ClusterRole", false);
	document_add(manifests->out, "rules:\n");
	for (size_t i = 0; i < resources->count; i++) {
		char resource[NAME_LIMIT + 1], *group = resource;

		snprintf(resource, sizeof resource, "%s", resources->items[i]);
		strsep(&group, ".");
		document_add(manifests->out,
			     "  - {apiGroups: [%q], resources: [%q], verbs: [get]}\n", group ?: "",
			     resource);
	}
	add_head(manifests, rbac, "ClusterRoleBinding", false);
	document_add(manifests->out,
		     "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, "
		     "name: %s-node}\n"
		     "subjects:\n"
		     "  - {kind: ServiceAccount, name: %s-node, namespace: %q}\n",
		     manifests->stem, manifests->stem, manifests->namespace);
}

static void add_shared_mount(const struct manifests *manifests, const char *name, const char *below)
{
	document_add(manifests->out,
		     "            - name: %s\n"
		     "              mountPath: \"%s%s\"\n"
		     "              mountPropagation: Bidirectional\n",
		     name, manifests->pod.kubelet_dir, below);
}

static void add_container(const struct manifests *manifests, const json_t *plugin)
{
	struct document *out = manifests->out;
	char port[NUMBER_SIZE];

	document_add(out,
		     "      containers:\n"
		     "        - name: plugin\n"
		     "          image: %q\n",
		     manifests->settings->image);
	pod_add_command(out);
	document_add(out, POD_WORD, "--");
	for (size_t i = 0; i < json_array_size(plugin); i++)
		document_add(out, POD_WORD, json_string_value(json_array_get(plugin, i)));
	pod_add_environment(out, &manifests->pod);
	document_add(out,
		     "          # Bidirectional mounts demand it; nssup confines the plugin.\n"
		     "          securityContext: {privileged: true, runAsUser: 0}\n"
		     "          ports:\n"
		     "            - {name: http, containerPort: %s}\n",
		     pod_port(port, &manifests->pod));
	pod_add_probes(out, &manifests->pod, NULL);
	pod_add_mounts(out, &manifests->pod);
	add_shared_mount(manifests, "pods", KUBELET_PODS);
	add_shared_mount(manifests, "staging", KUBELET_STAGING);
	pod_add_mount(out, "dev", "/dev");
}

static void add_daemon_set(const struct manifests *manifests, const json_t *plugin)
{
	const struct pod *pod = &manifests->pod;
	struct document *out = manifests->out;
	char grace[NUMBER_SIZE];

	add_head(manifests, "apps/v1", "DaemonSet", true);
	document_add(
		out,
		"spec:\n"
		"  selector:\n"
		"    matchLabels: " POD_LABELS "\n"
		"  template:\n"
		"    metadata:\n"
		"      labels: " POD_LABELS "\n"
		"    spec:\n"
		"      serviceAccountName: %s-node\n"
		"      priorityClassName: system-node-critical\n"
		"      nodeSelector: {kubernetes.io/os: linux}\n"
		"      tolerations:\n"
		"        - operator: Exists\n"
		"      # A network filesystem stops when the network that mounted it is gone.\n"
		"      hostNetwork: true\n"
		"      dnsPolicy: ClusterFirstWithHostNet\n"
		"      terminationGracePeriodSeconds: %s\n",
		manifests->settings->name, manifests->settings->name, manifests->stem,
		deployment_grace(grace, manifests->settings));
	pod_add_own_fields(out, pod->settings, deployment_needs_host_pids(pod->options));
	pod_add_init_details(out, false);
	add_container(manifests, plugin);
	pod_add_volumes(out, pod);
	pod_add_host_path(out, "pods", pod->kubelet_dir, KUBELET_PODS, "Directory");
	pod_add_host_path(out, "staging", pod->kubelet_dir, KUBELET_STAGING, "DirectoryOrCreate");
	pod_add_host_path(out, "dev", "/dev", "", "Directory");
}

static void add_class(const struct settings *settings, struct document *out)
{
	document_add(out,
		     "---\n"
		     "apiVersion: storage.k8s.io/v1\n"
		     "kind: StorageClass\n"
		     "metadata:\n"
		     "  name: %q\n",
		     settings->storage_class ?: settings->name);
	if (settings->default_class)
		document_add(out, "  annotations:\n"
				  "    storageclass.kubernetes.io/is-default-class: \"true\"\n");
	document_add(out, "provisioner: %q\nvolumeBindingMode: WaitForFirstConsumer\n",
		     settings->name);
	if (settings->parameters.count || settings->fs_type)
		document_add(out, "parameters:\n");
	if (settings->fs_type)
		document_add(out, "  " FS_TYPE_KEY ": %q\n", settings->fs_type);
	for (size_t i = 0; i < settings->parameters.count; i++)
		document_add(out, "  %q: %q\n", settings->parameters.items[i].key,
			     settings->parameters.items[i].value);
	if (settings->mount_flags.count)
		document_add(out, "mountOptions:\n");
	for (size_t i = 0; i < settings->mount_flags.count; i++)
		document_add(out, "  - %q\n", settings->mount_flags.items[i]);
}

static int plan(struct manifests *manifests, struct err *e)
{
	const char *name = manifests->settings->name;
	struct pod *pod = &manifests->pod;

	if (check_names(manifests, e) < 0 || pod_find_places(pod, KUBELET_DIR, name, "", e) < 0 ||
	    pod_complete_options(pod->options, e) < 0)
		return -1;
	for (size_t i = 0; name[i]; i++)
		manifests->stem[i] = name[i] == '.' ? '-' : name[i];
	if (snprintf(pod->socket_dir, PATH_MAX, "%s/plugins/%s", pod->kubelet_dir, name) >=
	    PATH_MAX)
		return err_set(e, ERR_INVALID, 0, "--kubelet-dir is too long");
	/* On the host's network kubelet can probe loopback, which no other machine can reach. */
	if (!manifests->settings->http_endpoint &&
	    json_object_set_new(pod->options, "http-endpoint", json_sprintf("%d", POD_HTTP_PORT)))
		return err_nomem(e);
	return pod_check_socket(pod, e);
}

int package_kubernetes(const struct settings *settings, const struct arguments *arguments,
		       struct err *e)
{
	if (settings->wrap || settings->patch)
		return package_wrap(settings, arguments, e);

	AUTO_DOCUMENT struct document out = { .format = DOCUMENT_KUBERNETES };
	json_auto_t *given = deployment_options(&rules, settings, e);
	json_auto_t *plugin =
		given ? deployment_command(settings, arguments->plugin, given, e) : NULL;
	struct manifests manifests = {
		.settings = settings,
		.namespace = settings->namespace ?: "kube-system",
		.pod = { .settings = settings,
			 .options = given,
			 .socket = "csi.sock",
			 .stages = true },
		.out = &out,
	};

	if (!plugin || plan(&manifests, e) < 0)
		return -1;

	bool keeps = keepers_are_needed(&manifests.pod);
	char keepers[sizeof manifests.stem + sizeof KEEPERS_ENDING];
	if (keeps && keepers_name_socket(&manifests.pod, e) < 0)
		return -1;
	snprintf(keepers, sizeof keepers, "%s" KEEPERS_ENDING, manifests.stem);
	csi_driver_add(&out, settings->name, settings->attach_required, true, given);
	add_account(&manifests);
	add_daemon_set(&manifests, plugin);
	if (keeps)
		keepers_add(&out, &manifests.pod, keepers, manifests.namespace, NULL);
	add_class(settings, &out);
	return document_save(&out, settings->output, e);
}
