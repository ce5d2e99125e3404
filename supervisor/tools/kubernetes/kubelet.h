/* kubelet.h: how this node's kubelet is configured.
 *
 * A running kubelet's command line is read first. k3s erases its own, and a kubelet that is down
 * has none, so for those the files are read that k3s's installer and kubeadm write. */
#pragma once

#include "supervisor/config/preset.h"
#include "supervisor/tools/kubernetes/flags.h"
#include "supervisor/tools/kubernetes/processes.h"

#define KUBELET_DEFAULT_PLUGIN_DIR "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"
#define K3S_CONFIG "/etc/rancher/k3s/config.yaml"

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
