#include "supervisor/tools/package/kubernetes/pod.h"

#include <string.h>
#include <sys/un.h>

#include "nsutil/path.h"
#include "supervisor/api/http/address.h"

#define REGISTRATION_DIR "/nssup/registration"
#define SECRET_STORE "/nssup/secrets"

#define EMPTY_DIR "        - name: %s\n          emptyDir: {}\n"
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

int pod_complete_options(json_t *options, struct err *e)
{
	const char *method = json_string_value(json_object_get(options, "ownership-method"));

	/* Without it kubelet keeps a pod's fsGroup to itself, and walks the volume. */
	if (method && strcmp(method, "walk") != 0 && !json_object_get(options, "mount-group") &&
	    json_object_set_new(options, "mount-group", json_string("true")) < 0)
		return err_nomem(e);
	return 0;
}

static int take_place(char out[PATH_MAX], const char *option, const char *given, const char *parent,
		      const char *name, const char *ending, struct err *e)
{
	char place[PATH_MAX];

	snprintf(place, sizeof place, "%s/%s", parent, name);
	if (given && take_path(place, option, given, e) < 0)
		return -1;
	if (!path_join(out, place, ending))
		return err_set(e, ERR_INVALID, 0, "--%s is too long", option);
	return 0;
}

int pod_find_places(struct pod *pod, const char *usual_kubelet_dir, const char *state_name,
		    const char *ending, struct err *e)
{
	const struct settings *settings = pod->settings;
	const char *state = settings_is_set(settings, "state-dir") ? settings->state_dir : NULL;
	const char *store = settings_secret_store(settings);

	json_object_del(pod->options, "state-dir");
	json_object_del(pod->options, "secret-store");
	if (take_place(pod->state_dir, "state-dir", state, POD_STATE_DIR, state_name, ending, e) <
	    0)
		return -1;
	/* An emptyDir would end with the pod, which every update of the DaemonSet replaces. */
	if ((store || !settings_is_set(settings, "secret-store")) &&
	    take_place(pod->secret_store, "secret-store", store, HOST_SECRET_STORE, state_name,
		       ending, e) < 0)
		return -1;
	return take_path(pod->kubelet_dir, "kubelet-dir",
			 settings->kubelet_dir ?: usual_kubelet_dir, e);
}

void pod_add_own_fields(struct document *document, const struct settings *settings, bool host_pids)
{
	if (host_pids)
		document_add(document, "      hostPID: true\n");
	document_add(document,
		     "      initContainers:\n"
		     "        - name: " POD_INIT_CONTAINER "\n"
		     "          image: %q\n",
		     settings->bundle_image);
}

void pod_add_init_details(struct document *document, bool needs_a_user)
{
	document_add(document, "          command: [/nssup, package, bundle, --output, /bundle]\n"
			       "          securityContext:\n"
			       "            allowPrivilegeEscalation: false\n"
			       "            readOnlyRootFilesystem: true\n"
			       "            capabilities: {drop: [ALL]}\n");
	if (needs_a_user)
		document_add(document, "            runAsUser: 65534\n");
	document_add(document, "          volumeMounts:\n");
	pod_add_mount(document, "nssup-bundle", "/bundle");
}

void pod_add_command(struct document *document)
{
	document_add(document, "          command:\n"
			       "            - " POD_NSSUP "\n"
			       "            - run\n");
}

/* Where the container has pod->socket_dir. The text may be in `room`. */
static const char *socket_dir_inside(char room[NAME_MAX], const struct pod *pod)
{
	snprintf(room, NAME_MAX, POD_SOCKET_DIR "%s", pod->outer ? pod->suffix : "");
	return pod->controller ? pod->socket_dir : room;
}

static void add_path_word(struct document *document, const char *option, const char *dir,
			  const char *name)
{
	char word[2 * PATH_MAX];

	snprintf(word, sizeof word, "--%s=%s/%s", option, dir, name);
	document_add(document, POD_WORD, word);
}

/* The innermost nssup confines the plugin and restarts it. */
void pod_add_outer_words(struct document *document, const struct pod *outer)
{
	char room[NAME_MAX], port[NUMBER_SIZE];
	const char *dir = socket_dir_inside(room, outer);

	add_path_word(document, "listen", dir, outer->socket);
	add_path_word(document, "plugin-socket", dir, outer->plugin_socket);
	document_add(document,
		     "            - --state-dir=" POD_STATE_DIR "%s\n"
		     "            - --profile=unconfined\n"
		     "            - --restart=never\n",
		     outer->suffix);
	if (!outer->controller) {
		snprintf(port, sizeof port, "%u", outer->port);
		document_add(document, "            - --http-endpoint=%s\n", port);
		add_path_word(document, "registration-path", outer->socket_dir, outer->socket);
	}
	if (*outer->secret_store)
		document_add(document, "            - --secret-store=" SECRET_STORE "%s\n",
			     outer->suffix);
	document_add(document, POD_WORD POD_WORD POD_WORD, "--", POD_NSSUP, "run");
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

void pod_add_options(struct document *document, const struct pod *pod)
{
	deployment_add_variables(document, VARIABLE "%a\n", pod->options);
}

static void add_http_endpoint(struct document *document, const struct pod *pod)
{
	char port[NUMBER_SIZE];

	if (json_object_get(pod->options, "http-endpoint"))
		return;
	if (pod->loopback)
		document_add(document, VARIABLE "%q\n", "NSSUP_HTTP_ENDPOINT", pod_port(port, pod));
	else
		document_add(document, FIELD_VARIABLE VARIABLE "\"[$(NSSUP_POD_IP)]:%s\"\n",
			     "NSSUP_POD_IP", "status.podIP", "NSSUP_HTTP_ENDPOINT",
			     pod_port(port, pod));
}

void pod_add_environment(struct document *document, const struct pod *pod)
{
	char room[NAME_MAX];
	const char *dir = socket_dir_inside(room, pod);

	document_add(document, "          env:\n");
	add_path_variable(document, "NSSUP_LISTEN", dir, pod->socket);
	if (pod->plugin_socket)
		add_path_variable(document, "NSSUP_PLUGIN_SOCKET", dir, pod->plugin_socket);
	/* The profiles are made for nodes, and a controller's pod has its own limits. */
	if (pod->controller) {
		document_add(document, VARIABLE "unconfined\n", "NSSUP_PROFILE");
		return;
	}
	document_add(document, VARIABLE "kubernetes\n", "NSSUP_ORCHESTRATOR");
	document_add(document, FIELD_VARIABLE, "NSSUP_NODE_NAME", "spec.nodeName");
	document_add(document, VARIABLE "%q\n", "NSSUP_REGISTRATION_DIR", REGISTRATION_DIR);
	add_path_variable(document, "NSSUP_REGISTRATION_PATH", pod->socket_dir, pod->socket);
	add_http_endpoint(document, pod);
	if (*pod->secret_store)
		document_add(document, VARIABLE "%q\n", "NSSUP_SECRET_STORE", SECRET_STORE);
	add_roots(document, pod);
	pod_add_options(document, pod);
}

/* A probe with no host goes to the pod's address. */
static struct http_address probe_address(const struct pod *pod)
{
	const char *endpoint = json_string_value(json_object_get(pod->options, "http-endpoint"));
	struct http_address address;
	struct err e;

	if (!endpoint && pod->loopback)
		return (struct http_address){ .host = "127.0.0.1", .port = pod->port };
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

void pod_add_probes(struct document *document, const struct pod *pod,
		    const struct yaml_node *container)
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
		const struct yaml_node *old = yaml_member(container, probes[i].name);

		document_add(document, "          %s:\n", probes[i].name);
		/* kubectl drops a field that has this directive and nothing to replace. */
		if (old && old->kind != YAML_KIND_NULL)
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

static void add_driver_mount(struct document *document, const struct pod *pod, const char *name,
			     const char *path)
{
	document_add(document, "            - name: %s%s\n              mountPath: \"%s%s\"\n",
		     name, pod->suffix, path, pod->outer ? pod->suffix : "");
}

void pod_add_driver_mounts(struct document *document, const struct pod *pod)
{
	if (!pod->controller)
		add_driver_mount(document, pod, "nssup-socket", POD_SOCKET_DIR);
	add_driver_mount(document, pod, "nssup-state", POD_STATE_DIR);
	if (*pod->secret_store)
		add_driver_mount(document, pod, "nssup-secrets", SECRET_STORE);
}

void pod_add_mounts(struct document *document, const struct pod *pod)
{
	document_add(document, "          volumeMounts:\n");
	pod_add_mount(document, "nssup-bundle", "/nssup/bundle");
	document_add(document, "              readOnly: true\n");
	if (!pod->controller)
		pod_add_mount(document, "nssup-registration", REGISTRATION_DIR);
	pod_add_driver_mounts(document, pod);
}

void pod_add_host_path(struct document *document, const char *name, const char *dir,
		       const char *below, const char *type)
{
	document_add(document,
		     "        - name: %s\n          hostPath: {path: \"%s%s\", type: %s}\n", name,
		     dir, below, type);
}

static void add_driver_volume(struct document *document, const struct pod *pod, const char *stem,
			      const char *dir)
{
	char name[32];

	snprintf(name, sizeof name, "%s%s", stem, pod->suffix);
	if (pod->controller)
		document_add(document, EMPTY_DIR, name);
	else
		pod_add_host_path(document, name, dir, "", "DirectoryOrCreate");
}

void pod_add_driver_volumes(struct document *document, const struct pod *pod)
{
	if (!pod->controller)
		add_driver_volume(document, pod, "nssup-socket", pod->socket_dir);
	add_driver_volume(document, pod, "nssup-state", pod->state_dir);
	if (*pod->secret_store)
		add_driver_volume(document, pod, "nssup-secrets", pod->secret_store);
}

void pod_add_volumes(struct document *document, const struct pod *pod)
{
	document_add(document, "      volumes:\n" EMPTY_DIR, "nssup-bundle");
	/* It is not created, so that a wrong --kubelet-dir stops the pod. */
	if (!pod->controller)
		pod_add_host_path(document, "nssup-registration", pod->kubelet_dir,
				  KUBELET_REGISTRY, "Directory");
	pod_add_driver_volumes(document, pod);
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
			       "%s could not connect to '%s/%s': a socket's path has at most "
			       "%zu bytes",
			       pod->controller ? "the provisioner" : "kubelet", pod->socket_dir,
			       pod->socket, limit);
	return 0;
}
