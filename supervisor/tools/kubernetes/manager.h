/* manager.h: where this node's kube-controller-manager looks for FlexVolume drivers. */
#pragma once

#include "supervisor/tools/kubernetes/kubelet.h"

enum manager_kind {
	MANAGER_ABSENT,
	MANAGER_POD,
	MANAGER_PROCESS,
	MANAGER_K3S
};

struct manager {
	enum manager_kind kind;
	struct kube_value dir;    /* as it names it */
	struct kube_value host;   /* the same on the host; "" if its pod mounts nothing there */
	char manifest[PATH_MAX];  /* for MANAGER_POD */
	char duplicate[PATH_MAX]; /* a second manifest of it, or "" */
};

/* `kubelet` has been through kubelet_read_config(). */
int manager_find(struct manager *manager, const struct kubelet *kubelet, struct err *e);
