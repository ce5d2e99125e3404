/* workload.h: finds the CSI plugins in a DaemonSet, a Deployment or a StatefulSet.
 *
 * A node plugin is known by its node-driver-registrar, and a controller by its provisioner.
 * Pointers lead into the object's tree, and into the catalogue. */
#pragma once

#include "supervisor/tools/package/catalogue.h"
#include "supervisor/tools/package/kubernetes/container.h"
#include "supervisor/tools/package/kubernetes/stream.h"

enum {
	WORKLOAD_MAX_CONTAINERS = 64,
	WORKLOAD_MAX_SOCKETS = 8
};

/* One driver's socket. A container may serve several. */
struct plugin_socket {
	const struct container *plugin;
	const struct recipe *recipe;                                /* NULL for an unknown driver */
	const struct container *registrar, *liveness, *provisioner; /* each may be NULL */
	bool node;
	char dir[PATH_MAX];      /* on the host for a node; in the plugin's container otherwise */
	char name[NAME_MAX + 1]; /* of the plugin's own socket; once wrapped, of nssup's */
};

struct workload {
	const char *kind, *name;
	const char *namespace;       /* may be NULL */
	const struct yaml_node *pod; /* spec.template.spec */
	bool wrapped, host_network;
	char kubelet_dir[PATH_MAX];

	struct container containers[WORKLOAD_MAX_CONTAINERS];
	struct plugin_socket sockets[WORKLOAD_MAX_SOCKETS];
	size_t container_count, socket_count;
};

/* The spec of the object's pods, or NULL if it is of another kind. */
const struct yaml_node *workload_pod(const struct stream_object *object);
bool workload_has_host_network(const struct yaml_node *pod);

/* Heeds --container and --wrap-controllers. An object that holds no plugin gets no sockets. What
 * cannot be told is an ERR_INVALID that says what to give. Call workload_clear() either way. */
int workload_read(struct workload *workload, const struct stream_object *object,
		  const struct catalogue *catalogue, const struct settings *settings,
		  struct err *e);
void workload_clear(struct workload *workload);
#define AUTO_WORKLOAD __attribute__((cleanup(workload_clear)))
