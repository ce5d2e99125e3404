#include "supervisor/config/preset.h"

static const char host_remedy[] = "make the mount that holds it shared (mount --make-rshared), and "
				  "bind it into any container with rshared propagation";
static const char swarm_remedy[] = "set \"propagatedMount\": \"/data/published\" in the plugin's "
				   "config.json, and create the plugin again";
static const char kubernetes_remedy[] =
	"mount it from a hostPath volume at the same path with mountPropagation: Bidirectional, in "
	"a privileged container; if kubelet's directory is not /var/lib/kubelet, set "
	"--staging-root and --target-root";
static const char nomad_remedy[] =
	"give the task a csi_plugin block of type \"node\" or \"monolith\" and privileged = true; "
	"if its stage_publish_base_dir is not /local/csi, set --staging-root and --target-root";
static const char mesos_remedy[] =
	"let the agent start the plugin as a managed CSI plugin, which makes its mount root "
	"BIDIRECTIONAL; if the agent's --work_dir is not /var/lib/mesos, set --staging-root and "
	"--target-root";

const struct preset presets[ORCHESTRATOR_COUNT] = {
	[ORCHESTRATOR_NONE] = {
		.name = "none",
		.propagation_remedy = host_remedy,
	},
	[ORCHESTRATOR_SWARM] = {
		.name = "swarm",
		.staging_roots = { { .path = "/data/staged" } },
		.target_roots = { { .path = SWARM_TARGET_ROOT } },
		.persistent_dir = SWARM_PERSISTENT_DIR,
		.propagated_mount = DOCKER_PROPAGATED_MOUNT,
		.must_propagate = true,
		.propagation_remedy = swarm_remedy,
		.deletes_socket_dir = true,
		.roots_are_private = true,
		.one_set_of_secrets = true,
		.never_unstages = true,
		.drops_read_only = true,
		.probes_once = true,
		.short_deadline = true,
	},
	[ORCHESTRATOR_KUBERNETES] = {
		.name = "kubernetes",
		.staging_roots = { { .path = KUBELET_DIR KUBELET_STAGING, .optional = true } },
		.target_roots = { { .path = KUBELET_DIR KUBELET_PODS },
				  { .path = KUBELET_DIR KUBELET_BLOCK_TARGETS, .optional = true } },
		.must_propagate = true,
		.propagation_remedy = kubernetes_remedy,
		.labels_mounts = true,
		.binds_read_only = true,
	},
	[ORCHESTRATOR_NOMAD] = {
		.name = "nomad",
		.staging_roots = { { .path = "/local/csi/staging" } },
		.target_roots = { { .path = "/local/csi/per-alloc" } },
		.must_propagate = true,
		.propagation_remedy = nomad_remedy,
		.deletes_socket_dir = true,
		.roots_are_private = true,
		.binds_read_only = true,
		.one_set_of_secrets = true,
	},
	[ORCHESTRATOR_MESOS] = {
		.name = "mesos",
		.staging_roots = { { .path = "/var/lib/mesos/csi" } },
		.target_roots = { { .path = "/var/lib/mesos/csi" } },
		.shared_below_root = "/*/*/mounts",
		.must_propagate = true,
		.propagation_remedy = mesos_remedy,
	},
};
