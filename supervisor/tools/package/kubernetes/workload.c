#include "supervisor/tools/package/kubernetes/workload.h"

#include <string.h>

#include "nsutil/log.h"
#include "nsutil/path.h"
#include "nsutil/text.h"
#include "supervisor/config/value.h"
#include "supervisor/tools/package/kubernetes/pod.h"

#define FOREACH_CONTAINER(c, workload)                                                             \
	for (const struct container *(c) = (workload)->containers;                                 \
	     (c) < (workload)->containers + (workload)->container_count; (c)++)

const struct yaml_node *workload_pod(const struct stream_object *object)
{
	static const char *const kinds[] = { "DaemonSet", "Deployment", "StatefulSet", NULL };

	if (!text_is_among(object->kind, kinds))
		return NULL;
	return yaml_member(yaml_member(yaml_member(object->node, "spec"), "template"), "spec");
}

bool workload_has_host_network(const struct yaml_node *pod)
{
	bool host = false;

	value_flag(yaml_text_of(pod, "hostNetwork"), &host, &(struct err){ 0 });
	return host;
}

/* Charts hold a second DaemonSet for such nodes. Not all of them say so in a selector. */
static bool is_for_windows(const struct workload *workload)
{
	const struct yaml_node *selector = yaml_member(workload->pod, "nodeSelector");

	FOREACH_CONTAINER(container, workload)
		if (strchr(words_flag(container->words, REGISTRATION_FLAG) ?: "", '\\'))
			return true;
	return strcmp(yaml_text_of(selector, "kubernetes.io/os"), "windows") == 0 ||
	       strcmp(yaml_text_of(yaml_member(workload->pod, "os"), "name"), "windows") == 0;
}

static void find_kubelet_dir(struct workload *workload)
{
	snprintf(workload->kubelet_dir, PATH_MAX, KUBELET_DIR);
	YAML_FOREACH(volume, workload->pod, "volumes") {
		const char *path = yaml_text_of(yaml_member(volume, "hostPath"), "path");
		const char *registry = strstr(path, KUBELET_REGISTRY);

		if (registry && registry != path)
			snprintf(workload->kubelet_dir, PATH_MAX, "%.*s", (int)(registry - path),
				 path);
	}
}

static size_t count_role(const struct workload *workload, enum container_role role)
{
	size_t count = 0;

	FOREACH_CONTAINER(container, workload)
		count += container->role == role;
	return count;
}

/* How likely a container is to serve the socket that `client` calls; 0 if it cannot. Each sign
 * outweighs all that follow it. */
static unsigned rank(const struct workload *workload, const struct container *container,
		     const struct container *client, const struct catalogue *catalogue,
		     const char *wanted)
{
	bool named = wanted && strcmp(container->name, wanted) == 0;
	struct socket_address address;
	char point[PATH_MAX];
	bool reaches = container_find_socket(client, &address) &&
		       container_mounts(container, address.volume, point);
	bool able = client->role == ROLE_REGISTRAR ? container_shares(container, NULL) : reaches;

	if (container->role != ROLE_UNKNOWN || !(able || named))
		return 0;

	const bool signs[] = {
		named && (reaches || count_role(workload, client->role) == 1),
		reaches,
		catalogue_find(catalogue, container->image, container->words),
		reaches && container_names_file(container, path_last_name(address.path)),
	};
	unsigned result = 1;
	for (size_t i = 0; i < ARRAY_SIZE(signs); i++)
		result = 2 * result + signs[i];
	return result;
}

static const struct container *find_plugin(const struct workload *workload,
					   const struct container *client,
					   const struct catalogue *catalogue, const char *wanted,
					   struct err *e)
{
	const struct container *best = NULL;
	unsigned best_rank = 1, count = 0;

	FOREACH_CONTAINER(container, workload) {
		unsigned this_rank = rank(workload, container, client, catalogue, wanted);

		if (this_rank < best_rank)
			continue;
		count = this_rank == best_rank ? count + 1 : 1;
		best_rank = this_rank;
		best = container;
	}
	if (count == 1)
		return best;
	(void)yaml_fail(e, client->node,
			"%u containers %s, and could serve '%.100s'; name the plugin's with "
			"--container",
			count,
			client->role == ROLE_REGISTRAR ? "have a Bidirectional mount"
						       : "mount the volume of the socket",
			client->name);
	return NULL;
}

static int set_path(struct plugin_socket *socket, const char *path)
{
	if (strstr(path, "$(") ||
	    path_clean(socket->dir, path, strlen(path), &(struct err){ 0 }) < 0)
		return -1;

	size_t length = path_parent_length(socket->dir, strlen(socket->dir));
	if (length == 0 || strlen(socket->dir + length + 1) > NAME_MAX)
		return -1;
	memmove(socket->name, socket->dir + length + 1, strlen(socket->dir + length));
	socket->dir[length] = '\0';
	return 0;
}

static int find_path(struct plugin_socket *socket, const struct container *client, struct err *e)
{
	const char *registered = words_flag(client->words, REGISTRATION_FLAG);
	struct socket_address address;
	char point[PATH_MAX], path[PATH_MAX];

	if (socket->node && set_path(socket, registered) < 0)
		return yaml_fail(e, client->node,
				 "cannot tell the socket from --" REGISTRATION_FLAG
				 "=%.200s; write its absolute path there",
				 registered);
	if (!socket->node && (!container_find_socket(client, &address) ||
			      !container_mounts(socket->plugin, address.volume, point) ||
			      !path_join(path, point, address.path + address.mount_length) ||
			      set_path(socket, path) < 0))
		return yaml_fail(e, client->node,
				 "cannot tell the socket from --csi-address; write its absolute "
				 "path there");
	return 0;
}

enum {
	PROXY_MAX_WORDS = 32 /* each is looked for among all of the plugin's */
};

static bool take_if_plugins(struct plugin_socket *socket, const json_t *word)
{
	const char *slash = strrchr(json_string_value(word), '/'), *name = slash ? slash + 1 : "";

	if (!strstr(name, "sock") || strlen(name) > NAME_MAX ||
	    !container_names_file(socket->plugin, name))
		return false;
	snprintf(socket->name, sizeof socket->name, "%s", name);
	return true;
}

/* The socket that sidecars call may be a proxy's, as with democratic-csi. nssup removes the
 * plugin's socket before each start, so it must have the one behind that proxy. */
static void skip_proxy(const struct workload *workload, struct plugin_socket *socket)
{
	const char *variable;
	json_t *word;
	size_t i;

	if (container_names_file(socket->plugin, socket->name))
		return;
	FOREACH_CONTAINER(proxy, workload) {
		if (!container_names_file(proxy, socket->name))
			continue;
		json_array_foreach(proxy->words, i, word)
			if (i < PROXY_MAX_WORDS && take_if_plugins(socket, word))
				return;
		i = 0;
		json_object_foreach(proxy->variables, variable, word)
			if (i++ < PROXY_MAX_WORDS && take_if_plugins(socket, word))
				return;
	}
}

static struct plugin_socket *add_socket(struct workload *workload, const struct container *plugin,
					const struct catalogue *catalogue, struct err *e)
{
	if (workload->socket_count == WORKLOAD_MAX_SOCKETS)
		return err_set_null(e, ERR_INVALID, 0, "it has more than the limit of %d drivers",
				    WORKLOAD_MAX_SOCKETS);

	struct plugin_socket *socket = &workload->sockets[workload->socket_count++];
	socket->plugin = plugin;
	socket->recipe = catalogue_find(catalogue, plugin->image, plugin->words);
	return socket;
}

static int add_wrapped(struct workload *workload, const struct catalogue *catalogue, struct err *e)
{
	FOREACH_CONTAINER(plugin, workload) {
		if (plugin->role != ROLE_WRAPPED)
			continue;

		struct plugin_socket *socket = add_socket(workload, plugin, catalogue, e);
		if (!socket)
			return -1;
		socket->node = set_path(socket,
					container_variable(plugin, "NSSUP_REGISTRATION_PATH")) == 0;
	}
	return 0;
}

static int add_served(struct workload *workload, enum container_role role,
		      const struct catalogue *catalogue, const char *wanted, struct err *e)
{
	FOREACH_CONTAINER(client, workload) {
		if (client->role != role)
			continue;

		const struct container *plugin =
			find_plugin(workload, client, catalogue, wanted, e);
		struct plugin_socket *socket =
			plugin ? add_socket(workload, plugin, catalogue, e) : NULL;
		if (!socket)
			return -1;
		socket->node = role == ROLE_REGISTRAR;
		*(socket->node ? &socket->registrar : &socket->provisioner) = client;
		if (find_path(socket, client, e) < 0)
			return -1;
		skip_proxy(workload, socket);
	}
	return 0;
}

static bool call_one_socket(const struct container *a, const struct container *b)
{
	struct socket_address first, second;

	return b && container_find_socket(a, &first) && container_find_socket(b, &second) &&
	       strcmp(first.volume, second.volume) == 0 &&
	       strcmp(first.path + first.mount_length, second.path + second.mount_length) == 0;
}

/* A wrapped container has an nssup in its words for each driver that it serves. */
static bool has_one_driver(const struct workload *workload)
{
	size_t count = 0, i;
	json_t *word;

	json_array_foreach(workload->sockets[0].plugin->words, i, word)
		count += strcmp(json_string_value(word), POD_NSSUP) == 0;
	return workload->socket_count == 1 && (!workload->wrapped || count == 1);
}

static const struct container *find_sidecar(const struct workload *workload,
					    const struct plugin_socket *socket,
					    enum container_role role)
{
	FOREACH_CONTAINER(sidecar, workload)
		if (sidecar->role == role &&
		    (has_one_driver(workload) || call_one_socket(sidecar, socket->registrar)))
			return sidecar;
	return NULL;
}

static int find_sockets(struct workload *workload, const struct catalogue *catalogue,
			const struct settings *settings, struct err *e)
{
	if (add_wrapped(workload, catalogue, e) < 0)
		return -1;
	workload->wrapped = workload->socket_count > 0;
	if (!workload->wrapped &&
	    add_served(workload, ROLE_REGISTRAR, catalogue, settings->container, e) < 0)
		return -1;
	if (workload->socket_count == 0 && settings->wrap_controllers)
		return add_served(workload, ROLE_PROVISIONER, catalogue, settings->container, e);
	for (size_t i = 0; i < workload->socket_count; i++) {
		struct plugin_socket *socket = &workload->sockets[i];

		socket->liveness = find_sidecar(workload, socket, ROLE_LIVENESS);
		if (socket->node && settings->wrap_controllers)
			socket->provisioner = find_sidecar(workload, socket, ROLE_PROVISIONER);
	}
	return 0;
}

static int check_names(const struct workload *workload, struct err *e)
{
	bool has_init = false;

	if (!*workload->name)
		return yaml_fail(e, workload->pod, "it has no metadata.name");
	if (*workload->name == '.' || strchr(workload->name, '/') ||
	    strpbrk(workload->namespace ?: "", "./"))
		return yaml_fail(e, workload->pod, "that is not the name of a %s", workload->kind);
	FOREACH_CONTAINER(container, workload) {
		if (!*container->name)
			return yaml_fail(e, container->node, "a container has no name");
		for (const struct container *other = workload->containers; other < container;
		     other++)
			if (strcmp(other->name, container->name) == 0)
				return yaml_fail(e, container->node,
						 "two containers are named '%.100s'",
						 container->name);
	}
	YAML_FOREACH(container, workload->pod, "initContainers")
		has_init |= strcmp(yaml_text_of(container, "name"), POD_INIT_CONTAINER) == 0;
	if (has_init != workload->wrapped)
		return yaml_fail(e, workload->pod,
				 "it has only a part of nssup; give the driver's own manifest");
	return 0;
}

int workload_read(struct workload *workload, const struct stream_object *object,
		  const struct catalogue *catalogue, const struct settings *settings, struct err *e)
{
	const struct yaml_node *metadata = yaml_member(object->node, "metadata");
	const char *namespace = yaml_text_of(metadata, "namespace");

	*workload = (struct workload){ .kind = object->kind,
				       .name = yaml_text_of(metadata, "name"),
				       .namespace = *namespace ? namespace : NULL,
				       .pod = workload_pod(object) };
	YAML_FOREACH(node, workload->pod, "containers") {
		if (workload->container_count == WORKLOAD_MAX_CONTAINERS)
			return yaml_fail(e, node, "it has more than the limit of %d containers",
					 WORKLOAD_MAX_CONTAINERS);
		if (container_read(&workload->containers[workload->container_count++], node, e) < 0)
			return -1;
	}
	if (is_for_windows(workload)) {
		log_info("%s '%.200s' is for Windows, and stays as it is", workload->kind,
			 workload->name);
		return 0;
	}
	workload->host_network = workload_has_host_network(workload->pod);
	find_kubelet_dir(workload);
	if (find_sockets(workload, catalogue, settings, e) < 0)
		return -1;
	return workload->socket_count > 0 ? check_names(workload, e) : 0;
}

void workload_clear(struct workload *workload)
{
	for (size_t i = 0; i < workload->container_count; i++)
		container_clear(&workload->containers[i]);
}
