#include "supervisor/tools/package/kubernetes/daemon_set.h"

#include <string.h>

#include "nsutil/path.h"
#include "supervisor/config/value.h"
#include "supervisor/tools/package/kubernetes/pod.h"

#define REMEDY "give the output of: kubectl get daemonset NAME --namespace NAMESPACE -o yaml"
#define REGISTRATION_FLAG "kubelet-registration-path"

/* Drivers write whole values as $(NAME). */
static const char *expand(const struct yaml_node *container, const char *value)
{
	if (strncmp(value, "$(", 2) != 0)
		return value;
	YAML_FOREACH(variable, container, "env") {
		const char *name = yaml_text_of(variable, "name");
		size_t length = strlen(name);

		if (strncmp(value + 2, name, length) == 0 && strcmp(value + 2 + length, ")") == 0 &&
		    *yaml_text_of(variable, "value"))
			return yaml_text_of(variable, "value");
	}
	return value;
}

/* The value of a Go program's flag, or NULL. */
static const char *flag_of(const struct yaml_node *container, const char *flag)
{
	static const char *const lists[] = { "command", "args" };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		YAML_FOREACH(word, container, lists[i]) {
			const char *text = word->text ?: "";
			const char *name = text + strspn(text, "-");

			if (name == text || strncmp(name, flag, strlen(flag)) != 0)
				continue;
			if (name[strlen(flag)] == '=')
				return expand(container, name + strlen(flag) + 1);
			if (!name[strlen(flag)] && word->next && word->next->text)
				return expand(container, word->next->text);
		}
	return NULL;
}

bool container_shares(const struct yaml_node *container, const char *path)
{
	YAML_FOREACH(mount, container, "volumeMounts") {
		const char *point = yaml_text_of(mount, "mountPath");
		char clean[PATH_MAX];
		struct err e;

		if (strcmp(yaml_text_of(mount, "mountPropagation"), "Bidirectional") == 0 &&
		    path_clean(clean, point, strlen(point), &e) == 0 &&
		    (!path || path_below(clean, path)))
			return true;
	}
	return false;
}

static int find_containers(struct daemon_set *set, const struct yaml_node *pod, const char *wanted,
			   struct err *e)
{
	unsigned candidates = 0;

	YAML_FOREACH(container, pod, "initContainers")
		if (strcmp(yaml_text_of(container, "name"), POD_INIT_CONTAINER) == 0)
			return yaml_fail(e, container,
					 "it has nssup already; give the driver's own DaemonSet");
	YAML_FOREACH(container, pod, "containers") {
		const char *image = yaml_text_of(container, "image");

		if (!*yaml_text_of(container, "name"))
			return yaml_fail(e, container, "a container has no name; " REMEDY);
		if (flag_of(container, REGISTRATION_FLAG) && set->registrar)
			return yaml_fail(e, container, "it registers more than one driver");
		if (flag_of(container, REGISTRATION_FLAG)) {
			set->registrar = container;
		} else if (strstr(image, "livenessprobe") || strstr(image, "liveness-probe")) {
			set->liveness = container;
		} else if (wanted ? strcmp(yaml_text_of(container, "name"), wanted) == 0
				  : container_shares(container, NULL)) {
			set->plugin = container;
			candidates++;
		}
	}
	if (!set->registrar)
		return yaml_fail(e, pod,
				 "no container has --" REGISTRATION_FLAG
				 ", so this is not a node plugin with node-driver-registrar");
	if (candidates != 1 && wanted)
		return yaml_fail(e, pod, "--container: it has no plugin named '%.100s'", wanted);
	if (candidates != 1)
		return yaml_fail(e, pod,
				 "%u containers have a Bidirectional mount; name the plugin's with "
				 "--container",
				 candidates);
	return 0;
}

static int find_socket(struct daemon_set *set, struct err *e)
{
	const char *path = flag_of(set->registrar, REGISTRATION_FLAG);

	if (strstr(path, "$(") || path_clean(set->socket, path, strlen(path), e) < 0 ||
	    path_parent_length(set->socket, strlen(set->socket)) == 0)
		return yaml_fail(e, set->registrar,
				 "cannot tell the socket from --" REGISTRATION_FLAG
				 "=%.200s; write its absolute path there",
				 path);
	return 0;
}

static void find_kubelet_dir(struct daemon_set *set, const struct yaml_node *pod)
{
	YAML_FOREACH(volume, pod, "volumes") {
		const char *path = yaml_text_of(yaml_member(volume, "hostPath"), "path");
		const char *registry = strstr(path, KUBELET_REGISTRY);

		if (registry)
			snprintf(set->kubelet_dir, PATH_MAX, "%.*s", (int)(registry - path), path);
	}
}

/* The sidecar's port is known to be free, also on the host's network. */
static void find_port(struct daemon_set *set)
{
	const char *address = flag_of(set->liveness, "health-port")
				      ?: flag_of(set->liveness, "http-endpoint") ?: "";
	const char *colon = strrchr(address, ':');
	unsigned long port = strtoul(colon ? colon + 1 : address, NULL, 10);

	set->port = port <= UINT16_MAX ? port : 0;
}

static int parse(struct daemon_set *set, const struct yaml_node *root, const char *container,
		 struct err *e)
{
	const struct yaml_node *items = yaml_items_of(root, "items");
	const struct yaml_node *object = items && !items->next ? items : root;
	const struct yaml_node *metadata = yaml_member(object, "metadata");
	const struct yaml_node *pod =
		yaml_member(yaml_member(yaml_member(object, "spec"), "template"), "spec");
	const char *namespace = yaml_text_of(metadata, "namespace");
	struct err ignored;

	*set = (struct daemon_set){ .name = yaml_text_of(metadata, "name"),
				    .namespace = *namespace ? namespace : NULL };
	if (strcmp(yaml_text_of(object, "kind"), "DaemonSet") != 0 || !*set->name || !pod)
		return yaml_fail(e, root, "this is not one DaemonSet; " REMEDY);
	if (find_containers(set, pod, container, e) < 0 || find_socket(set, e) < 0)
		return -1;
	value_flag(yaml_text_of(pod, "hostNetwork"), &set->host_network, &ignored);
	find_kubelet_dir(set, pod);
	find_port(set);
	return 0;
}

struct yaml_node *daemon_set_read(struct daemon_set *set, const char *path, const char *container,
				  struct err *e)
{
	struct yaml_node *root = yaml_tree_read(strcmp(path, "-") == 0 ? "/dev/stdin" : path, e);

	if (!root) {
		err_append(e, REMEDY);
	} else if (parse(set, root, container, e) < 0) {
		yaml_tree_free(root);
		return NULL;
	}
	return root;
}
