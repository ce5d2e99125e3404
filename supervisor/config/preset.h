/* preset.h: what differs between orchestrators, as data. Nothing here looks at the system. */
#pragma once

#include <stdbool.h>

enum orchestrator {
	ORCHESTRATOR_NONE,
	ORCHESTRATOR_SWARM,
	ORCHESTRATOR_KUBERNETES,
	ORCHESTRATOR_NOMAD,
	ORCHESTRATOR_MESOS,
	ORCHESTRATOR_COUNT
};

enum {
	PRESET_MAX_ROOTS = 2
};

/* kubelet's usual directory, and what lies beneath it. */
#define KUBELET_DIR "/var/lib/kubelet"
#define KUBELET_PODS "/pods"
#define KUBELET_STAGING "/plugins/kubernetes.io/csi"
#define KUBELET_BLOCK_TARGETS KUBELET_STAGING "/volumeDevices/publish"
#define KUBELET_REGISTRY "/plugins_registry"

/* Where packages put --secret-store: on the host, and in a container that has the host's /dev. */
#define HOST_SECRET_STORE "/run/nssup/secrets"
#define DEV_SECRET_STORE "/dev/shm/nssup-secrets"

#define DOCKER_PROPAGATED_MOUNT "propagated-mount"
#define SWARM_TARGET_ROOT "/data/published"
#define SWARM_PERSISTENT_DIR ".nssup"
#define SWARM_STATE_DIR SWARM_TARGET_ROOT "/" SWARM_PERSISTENT_DIR "/state"
#define SWARM_LOG_FILE SWARM_TARGET_ROOT "/" SWARM_PERSISTENT_DIR "/log"

struct preset_root {
	const char *path;
	/* Drivers that never use this root are deployed without it, so its absence, or its failure
	 * to propagate, must not stop the start. */
	bool optional;
};

struct preset {
	const char *name;
	/* Each list ends with a NULL path; those of "none" are empty. Roots may be equal or nested:
	 * kubelet's target root for raw block volumes lies inside its staging root. */
	struct preset_root staging_roots[PRESET_MAX_ROOTS + 1];
	struct preset_root target_roots[PRESET_MAX_ROOTS + 1];
	/* Only its first target root outlasts the plugin's container. This names a directory in it
	 * for nssup's own use; NULL if there is no need. */
	const char *persistent_dir;
	/* The name on the host of a target root that a restart may cut off (docker_restart.h). */
	const char *propagated_mount;
	/* A container with an image gets no root, but only the directory in it that fits this
	 * pattern. One with no image has the host's own root filesystem. */
	const char *shared_below_root;
	/* What to change if mounts would not propagate, in its own terms; for err_hint(). */
	const char *propagation_remedy;
	/* The plugin runs in a container, and mounts under target roots must reach the host. */
	bool must_propagate;
	/* It deletes the directory of the plugin's socket, recursively, when the plugin stops. */
	bool deletes_socket_dir;
	/* No other driver has anything under its roots. */
	bool roots_are_private;
	/* It names the driver and the volume in a file beside each mount, as kubelet does. */
	bool labels_mounts;
	/* It binds a target read-only into each workload for which it has set `readonly`. */
	bool binds_read_only;
	/* It sends the same secrets with a publish as with its stage. */
	bool one_set_of_secrets;

	/* The orchestrator's quirks, for which nssup makes up. */

	/* It detaches a volume after the last unpublish, with no unstage between. */
	bool never_unstages;
	/* It neither sets `readonly` for a reader, nor binds the target read-only. */
	bool drops_read_only;
	/* If its first Probe fails it learns no capability, and never stages. */
	bool probes_once;
	/* Stage and publish share one short deadline, and each retry repeats both. */
	bool short_deadline;
};

extern const struct preset presets[ORCHESTRATOR_COUNT];
