/* kubelet.h: how this node's kubelet is configured.
 *
 * A running kubelet's command line is read first. k3s erases its own, and a kubelet that is down
 * has none, so for those the files are read that k3s's installer and kubeadm write. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "supervisor/config/preset.h"
#include "supervisor/tools/kubernetes/flags.h"

#define KUBELET_DEFAULT_PLUGIN_DIR "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"
#define K3S_CONFIG "/etc/rancher/k3s/config.yaml"

/* Each is 0 if there is none. */
struct kube_processes {
	pid_t kubelet, manager, k3s_server, k3s_agent;
};

/* Finds this node's Kubernetes programs among the running processes.
 *
 * Only root's processes in our own process namespace count: any user can name a program "kubelet",
 * and a kubelet in a container (kind, k3d) belongs to another node. Nothing here can hang. */
struct kube_processes kube_processes_find(void);

/* kubelet, or the k3s that holds it. */
pid_t kube_processes_node(const struct kube_processes *found);
/* Whether that one shares our mount namespace. */
bool kube_processes_node_is_here(const struct kube_processes *found);

struct kubelet {
	struct kube_processes processes;
	bool found;
	bool holds_manager;      /* a k3s server */
	bool plugin_dir_is_flag; /* so that no configuration file can change it */
	struct kube_flags flags;
};

/* Fills *kubelet from flags alone. KUBE_ROOT_DIR is set, found or not. */
int kubelet_find(struct kubelet *kubelet, struct err *e);

/* Adds what its configuration file and drop-ins say. KUBE_PLUGIN_DIR is then set. */
int kubelet_read_config(struct kubelet *kubelet, struct err *e);
