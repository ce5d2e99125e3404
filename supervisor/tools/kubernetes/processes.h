/* processes.h: finds this node's Kubernetes programs among the running processes.
 *
 * Only root's processes in our own process namespace count: any user can name a program "kubelet",
 * and a kubelet in a container (kind, k3d) belongs to another node. Nothing here can hang. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Each is 0 if there is none. */
struct kube_processes {
	pid_t kubelet, manager, k3s_server, k3s_agent;
};

struct kube_processes kube_processes_find(void);

/* kubelet, or the k3s that holds it. */
pid_t kube_processes_node(const struct kube_processes *found);
/* Whether that one shares our mount namespace. */
bool kube_processes_node_is_here(const struct kube_processes *found);
