#include "supervisor/tools/package/kubernetes/pod.h"

#include <string.h>
#include <sys/un.h>

#include "nsutil/path.h"
#include "supervisor/api/http/address.h"

#define STATE_DIR "/var/lib/nssup"
#define REGISTRATION_DIR "/nssup/registration"
#define SECRET_STORE "/nssup/secrets"

#define VARIABLE "            - name: %s\n              value: "
#define FIELD_VARIABLE                                                                             \
	"            - name: %s\n              valueFrom: {fieldRef: {fieldPath: %s}}\n"

static int take_path(char out[PATH_MAX], const char *option, const char *text, struct err *e)
{
	if (path_clean(out, text, strlen(text), e) < 0)
		return err_wrap(e, "--%s: '%s' cannot be a directory on the host", option, text);
	if (strcmp(out, "/") == 0)
		return err_set(e, ERR_INVALID, 0, "--%s cannot be '/'", option);
	return 0;
}

/* An emptyDir would end with the pod, which every update of the DaemonSet replaces. */
static int find_secret_store(struct pod *pod, const char *state_name, struct err *e)
{
	const char *given = settings_secret_store(pod->settings);

	json_object_del(pod->options, "secret-store");
	if (given)
		return take_path(pod->secret_store, "secret-store", given, e);
	if (!settings_is_set(pod->settings, "secret-store"))
		snprintf(pod->secret_store, sizeof pod->secret_store, HOST_SECRET_STORE "/%s",
			 state_name);
	return 0;
}

int pod_find_places(struct pod *pod, const char *usual_kubelet_dir, const char *state_name,
		    struct err *e)
{
	const struct settings *settings = pod->settings;

	json_object_del(pod->options, "state-dir");
	snprintf(pod->state_dir, sizeof pod->state_dir, STATE_DIR "/%s", state_name);
	if (settings_is_set(settings, "state-dir") &&
	    take_path(pod->state_dir, "state-dir", settings->state_dir, e) < 0)
		return -1;
	if (find_secret_store(pod, state_name, e) < 0)
		return -1;
	return take_path(pod->kubelet_dir, "kubelet-dir",
			 settings->kubelet_dir ?: usual_kubelet_dir, e);
}

void pod_add_own_fields(struct document *document, const struct pod *pod)
{
	if (deployment_needs_host_pids(pod->options))
		document_add(document, "      hostPID: true\n");
	document_add(document,
		     "      initContainers:\n"
		     "        - name: " POD_INIT_CONTAINER "\n"
		     "          image: %q\n"
		     "          command: [/nssup, package, bundle, --output, /bundle]\n"
		     "          securityContext:\n"
		     "            allowPrivilegeEscalation: false\n"
		     "            readOnlyRootFilesystem: true\n"
		     "            capabilities: {drop: [ALL]}\n"
		     "          volumeMounts:\n",
		     pod->settings->bundle_image);
	pod_add_mount(document, "nssup-bundle", "/bundle");
}

void pod_add_command(struct document *document)
{
	document_add(document, "          command:\n"
			       "            - " POD_NSSUP "\n"
			       "            - run\n"
			       "            - \"--\"\n");
}

static void add_path_variable(struct document *document, const char *variable, const char *dir,
			      const char *name)
{
	char path[PATH_MAX + NAME_MAX + 1];

	snprintf(path, sizeof path, "%s/%s", dir, name);
	document_add(document, VARIABLE "%a\n", variable, path);
}

/* The preset knows only kubelet's usual directory. */
static void add_roots(struct document *document, const struct pod *pod)
{
	json_auto_t *roots = json_pack("{s:[s+]}", "target-root", pod->kubelet_dir, KUBELET_PODS);
	const char *name;
	json_t *given;

	if (strcmp(pod->kubelet_dir, KUBELET_DIR) == 0)
		return;
	if (roots && pod->stages &&
	    (json_array_append_new(json_object_get(roots, "target-root"),
				   json_pack("s+", pod->kubelet_dir, KUBELET_BLOCK_TARGETS)) < 0 ||
	     json_object_set_new(roots, "staging-root",
				 json_pack("[s+]", pod->kubelet_dir, KUBELET_STAGING)) < 0))
		document->text.failed = true;
	document->text.failed |= !roots;
	json_object_foreach(pod->options, name, given)
		json_object_del(roots, name);
	deployment_add_variables(document, VARIABLE "%a\n", roots);
}

void pod_add_environment(struct document *document, const struct pod *pod)
{
	char port[NUMBER_SIZE];

	document_add(document, "          env:\n" VARIABLE "kubernetes\n", "NSSUP_ORCHESTRATOR");
	document_add(document, FIELD_VARIABLE, "NSSUP_NODE_NAME", "spec.nodeName");
	add_path_variable(document, "NSSUP_LISTEN", POD_SOCKET_DIR, pod->socket);
	if (pod->plugin_socket)
		add_path_variable(document, "NSSUP_PLUGIN_SOCKET", POD_SOCKET_DIR,
				  pod->plugin_socket);
	document_add(document, VARIABLE "%q\n", "NSSUP_REGISTRATION_DIR", REGISTRATION_DIR);
	add_path_variable(document, "NSSUP_REGISTRATION_PATH", pod->socket_dir, pod->socket);
	if (!json_object_get(pod->options, "http-endpoint"))
		document_add(document, FIELD_VARIABLE VARIABLE "\"[$(NSSUP_POD_IP)]:%s\"\n",
			     "NSSUP_POD_IP", "status.podIP", "NSSUP_HTTP_ENDPOINT",
			     pod_port(port, pod));
	if (*pod->secret_store)
		document_add(document, VARIABLE "%q\n", "NSSUP_SECRET_STORE", SECRET_STORE);
	/* Without it kubelet keeps a pod's fsGroup to itself, and walks the volume. */
	if (!json_object_get(pod->options, "mount-group") &&
	    strcmp(json_string_value(json_object_get(pod->options, "ownership-method")) ?: "walk",
		   "walk") != 0)
		document_add(document, VARIABLE "%q\n", "NSSUP_MOUNT_GROUP", "true");
	add_roots(document, pod);
	deployment_add_variables(document, VARIABLE "%a\n", pod->options);
}

/* A probe with no host goes to the pod's address. */
static struct http_address probe_address(const struct pod *pod)
{
	const char *endpoint = json_string_value(json_object_get(pod->options, "http-endpoint"));
	struct http_address address;
	struct err e;

	if (!endpoint || http_address_parse(endpoint, &address, &e) < 0)
		return (struct http_address){ .port = pod->port };
	if (strcmp(address.host, "0.0.0.0") == 0 || strcmp(address.host, "::") == 0)
		*address.host = '\0';
	return address;
}

const char *pod_port(char out[NUMBER_SIZE], const struct pod *pod)
{
	snprintf(out, NUMBER_SIZE, "%u", probe_address(pod).port);
	return out;
}

void pod_add_probes(struct document *document, const struct pod *pod, bool replacing)
{
	/* Ending the container ends its FUSE daemons, so nssup gets time to restart the plugin. */
	static const struct {
		const char *name, *path, *period, *failures;
	} probes[] = {
		{ "startupProbe", "/healthz", "2", "150" },
		{ "livenessProbe", "/healthz", "10", "6" },
		{ "readinessProbe", "/readyz", "5", "3" },
	};
	struct http_address address = probe_address(pod);
	char port[NUMBER_SIZE];

	for (size_t i = 0; i < ARRAY_SIZE(probes); i++) {
		document_add(document, "          %s:\n", probes[i].name);
		if (replacing)
			document_add(document, "            $patch: replace\n");
		document_add(document, "            httpGet: {path: %s, port: %s", probes[i].path,
			     pod_port(port, pod));
		if (*address.host)
			document_add(document, ", host: %q", address.host);
		document_add(document,
			     "}\n"
			     "            timeoutSeconds: 5\n"
			     "            periodSeconds: %s\n"
			     "            failureThreshold: %s\n",
			     probes[i].period, probes[i].failures);
	}
}

void pod_add_mount(struct document *document, const char *name, const char *path)
{
	document_add(document, "            - name: %s\n              mountPath: %q\n", name, path);
}

void pod_add_mounts(struct document *document, const struct pod *pod)
{
	document_add(document, "          volumeMounts:\n");
	pod_add_mount(document, "nssup-bundle", "/nssup/bundle");
	document_add(document, "              readOnly: true\n");
	pod_add_mount(document, "nssup-socket", POD_SOCKET_DIR);
	pod_add_mount(document, "nssup-registration", REGISTRATION_DIR);
	pod_add_mount(document, "nssup-state", STATE_DIR);
	if (*pod->secret_store)
		pod_add_mount(document, "nssup-secrets", SECRET_STORE);
}

void pod_add_host_path(struct document *document, const char *name, const char *dir,
		       const char *below, const char *type)
{
	document_add(document,
		     "        - name: %s\n          hostPath: {path: \"%s%s\", type: %s}\n", name,
		     dir, below, type);
}

void pod_add_volumes(struct document *document, const struct pod *pod)
{
	document_add(document, "      volumes:\n"
			       "        - name: nssup-bundle\n"
			       "          emptyDir: {}\n");
	pod_add_host_path(document, "nssup-socket", pod->socket_dir, "", "DirectoryOrCreate");
	/* It is not created, so that a wrong --kubelet-dir stops the pod. */
	pod_add_host_path(document, "nssup-registration", pod->kubelet_dir, KUBELET_REGISTRY,
			  "Directory");
	pod_add_host_path(document, "nssup-state", pod->state_dir, "", "DirectoryOrCreate");
	if (*pod->secret_store)
		pod_add_host_path(document, "nssup-secrets", pod->secret_store, "",
				  "DirectoryOrCreate");
}

bool pod_probes_by_host(const struct pod *pod)
{
	struct http_address address = probe_address(pod);

	return *address.host;
}

int pod_check_socket(const struct pod *pod, struct err *e)
{
	size_t limit = sizeof((struct sockaddr_un *)0)->sun_path - 1;

	if (strlen(pod->socket_dir) + 1 + strlen(pod->socket) > limit)
		return err_set(e, ERR_INVALID, 0,
			       "kubelet could not connect to '%s/%s': a socket's path has at most "
			       "%zu bytes",
			       pod->socket_dir, pod->socket, limit);
	return 0;
}
