/* daemon_set.h: finds the plugin and its two sidecars in a driver's own DaemonSet. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "nsutil/yaml.h"

/* Pointers lead into the tree. */
struct daemon_set {
	const char *name;
	const char *namespace; /* may be NULL */
	bool host_network;
	const struct yaml_node *plugin, *registrar;
	const struct yaml_node *liveness; /* may be NULL */
	unsigned port;                    /* of that sidecar, or 0 */
	char socket[PATH_MAX];            /* the plugin's, on the host; clean */
	char kubelet_dir[PATH_MAX];       /* "" if it cannot be told */
};

/* `path` may be "-" for standard input. `container` names the plugin's, and may be NULL. Returns
 * the tree, or NULL with an ERR_INVALID that says what to give instead. */
struct yaml_node *daemon_set_read(struct daemon_set *set, const char *path, const char *container,
				  struct err *e);

/* Whether it has a Bidirectional mount at or above `path`, or with NULL anywhere. */
bool container_shares(const struct yaml_node *container, const char *path);
