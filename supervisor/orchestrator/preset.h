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
	/* The plugin runs in a container, and mounts under target roots must reach the host. */
	bool must_propagate;
	/* What to change when they would not, in the orchestrator's own terms; for err_hint(). */
	const char *propagation_remedy;
	/* It deletes the directory of the plugin's socket, recursively, when the plugin stops. */
	bool deletes_socket_dir;
	/* No other driver has anything under its roots. */
	bool roots_are_private;
	/* It names the driver and the volume in a file beside each mount, as kubelet does. */
	bool labels_mounts;
};

extern const struct preset presets[ORCHESTRATOR_COUNT];
