#include "supervisor/config/options.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "supervisor/config/spelling.h"

#define FIELD(name) offsetof(struct settings, name)
#define FOR_ALL (~0U)
/* The commands that may start a plugin and drive volumes. */
#define FOR_NODE (FOR_RUN | FOR_RECOVER | FOR_VOLUME)
/* Those that describe a volume. */
#define FOR_NEW_VOLUME (FOR_VOLUME | FOR_PACKAGE)

/* clang-format off */
const struct option_spec options[] = {
	{ "listen", OPTION_SOCKET, FIELD(listen), FOR_RUN | FOR_DOCTOR, "PATH",
	  .help = "the orchestrator's socket (default: $CSI_ENDPOINT)" },
	{ "plugin-socket", OPTION_SOCKET, FIELD(plugin_socket), FOR_NODE | FOR_DOCTOR, "PATH",
	  .help = "the plugin's socket (default: a private path)" },
	{ "orchestrator", OPTION_CHOICE, FIELD(orchestrator),
	  FOR_NODE | FOR_DOCTOR | FOR_PREPARE,
	  "none|swarm|kubernetes|nomad|mesos", "none",
	  .help = "preset of roots and quirks" },
	{ "staging-root", OPTION_DIRS, FIELD(staging_roots),
	  FOR_NODE | FOR_DOCTOR | FOR_PREPARE, "DIR",
	  .help = "where staging paths may lie; replaces the preset's" },
	{ "target-root", OPTION_DIRS, FIELD(target_roots),
	  FOR_NODE | FOR_DOCTOR | FOR_PREPARE, "DIR",
	  .help = "where target paths may lie; replaces the preset's" },
	{ "state-dir", OPTION_TEXT, FIELD(state_dir),
	  FOR_NODE | FOR_STATUS | FOR_DOCTOR, "DIR", "/var/lib/nssup",
	  .help = "holds the checkpoint; one per driver" },
	{ "docker-plugin", OPTION_TEXT, FIELD(docker_plugin),
	  FOR_STATUS | FOR_RECOVER | FOR_LOGS | FOR_VOLUME, "NAME",
	  .help = "the installed Docker plugin to ask, in place of a path" },
	{ "profile", OPTION_TEXT, FIELD(profile), FOR_NODE | FOR_DOCTOR, "NAME|FILE", "default",
	  .help = "the plugin's confinement" },
	{ "node-name", OPTION_TEXT, FIELD(node_name), FOR_NODE, "NAME",
	  .help = "for {node} in the plugin's arguments (default: the host name)" },
	{ "security-context", OPTION_FLAG, FIELD(security_context), FOR_POLICY,
	  .help = "export a pod's securityContext, not the seccomp profile" },
	{ "from-scratch", OPTION_FLAG, FIELD(from_scratch), FOR_POLICY,
	  .help = "learn a profile that allows only what was used" },
	{ "restart", OPTION_CHOICE, FIELD(restart), FOR_RUN, "always|on-failure|never", "on-failure",
	  .help = "when to start the plugin again" },
	{ "create-target", OPTION_FLAG, FIELD(create_target), FOR_NODE,
	  .help = "create the target directory too, as older plugins need" },
	{ "default-fs-type", OPTION_FS_TYPE, FIELD(default_fs_type), FOR_NODE, "TYPE",
	  .help = "the filesystem of a volume whose requests name none" },
	{ "default-mount-flag", OPTION_TEXTS, FIELD(default_mount_flags), FOR_NODE, "FLAG",
	  .help = "a mount option for a volume whose requests have none" },
	{ "guards", OPTION_CHOICE, FIELD(guards), FOR_NODE | FOR_PREPARE, "enforce|warn", "enforce",
	  .help = "refuse an unsafe call, or only log it" },
	{ "unmounted-ok", OPTION_FLAG, FIELD(unmounted_ok), FOR_NODE,
	  .help = "answer OK to a failed unpublish or unstage if nothing is mounted" },
	{ "secrets", OPTION_TEXT, FIELD(secrets), FOR_NODE, "FILE",
	  .help = "YAML file of secrets for the calls that nssup makes itself" },
	{ "secret-store", OPTION_TEXT, FIELD(secret_store), FOR_NODE | FOR_STATUS, "DIR|none",
	  .help = "directory on a tmpfs where volumes' secrets outlast nssup" },

	{ "registration-dir", OPTION_TEXT, FIELD(registration_dir), FOR_RUN, "DIR",
	  .help = "register with kubelet, whose plugins_registry this is" },
	{ "registration-path", OPTION_SOCKET, FIELD(registration_path), FOR_RUN, "PATH",
	  .help = "--listen as kubelet sees it (default: the same path)" },
	{ "http-endpoint", OPTION_TEXT, FIELD(http_endpoint), FOR_RUN, "[HOST:]PORT",
	  .help = "serve /healthz, /readyz and /metrics; a bare port is on loopback" },
	{ "docker-socket", OPTION_SOCKET, FIELD(docker_socket), FOR_RUN, "PATH",
	  .help = "serve volumes to Docker and Podman, as their volume plugin" },
	{ "docker-release-after", OPTION_DURATION, FIELD(docker_release_ms), FOR_RUN, "TIME", "5m",
	  .help = "when to release a volume whose containers left no Unmount", .least = 1 },

	{ "pid", OPTION_PID, FIELD(pid), FOR_NODE | FOR_STATUS | FOR_PREPARE | FOR_DOCTOR, "PID",
	  .help = "work in that process's mount namespace" },
	{ "share", OPTION_TEXTS, FIELD(shares), FOR_PREPARE | FOR_HOOK, "HOSTDIR:DIR",
	  .help = "make DIR in the container a peer of the host's directory" },
	{ "allow-host-dir", OPTION_DIRS, FIELD(allowed_host_dirs), FOR_HOOK, "DIR",
	  .help = "let annotations name this directory and what is in it" },
	{ "allow-pod-annotations", OPTION_FLAG, FIELD(allow_pod_annotations), FOR_HOOK,
	  .help = "heed the annotations of Kubernetes pods too" },

	{ "call-timeout", OPTION_DURATION, FIELD(call_timeout_ms), FOR_NODE, "TIME", "10m",
	  .help = "when to cancel a call that changes a volume", .least = 1 },
	{ "worker-timeout", OPTION_DURATION, FIELD(worker_timeout_ms),
	  FOR_NODE | FOR_DOCTOR, "TIME", "10s",
	  .help = "when to take a volume's path for hung", .least = 1 },
	{ "network-timeout", OPTION_DURATION, FIELD(network_timeout_ms), FOR_NODE, "TIME", "30s",
	  .help = "how long recovery waits for a route" },
	{ "stop-timeout", OPTION_DURATION, FIELD(stop_timeout_ms), FOR_NODE, "TIME", "8s",
	  .help = "how long a stop may take before the plugin is killed" },

	{ "owner", OPTION_OWNER, FIELD(ownership), FOR_NODE | FOR_PREPARE | FOR_OWN, "UID",
	  .help = "give every file to this user" },
	{ "fs-group", OPTION_GROUP, FIELD(ownership), FOR_NODE | FOR_PREPARE | FOR_OWN, "GID",
	  .help = "let this group read and write every file, as kubelet does" },
	{ "mode", OPTION_MODE, FIELD(ownership), FOR_NODE | FOR_PREPARE | FOR_OWN, "MODE",
	  .help = "octal mode of the top directory" },
	{ "fs-group-change", OPTION_CHANGE, FIELD(ownership), FOR_NODE | FOR_OWN,
	  "Always|OnRootMismatch|RootOnly", "OnRootMismatch",
	  .help = "when to walk the whole tree" },
	{ "ownership-method", OPTION_CHOICE, FIELD(ownership.method), FOR_NODE, "walk|map|auto",
	  "walk", .help = "rewrite the files, or show them through an ID-mapped mount" },
	{ "fs-group-policy", OPTION_CHOICE, FIELD(fs_group_policy), FOR_NODE,
	  "File|ReadWriteOnceWithFSType|None", "File",
	  .help = "which volumes get the group" },
	{ "mount-group", OPTION_FLAG, FIELD(mount_group), FOR_RUN,
	  .help = "advertise VOLUME_MOUNT_GROUP for a plugin that lacks it" },
	{ "ownership-errors", OPTION_CHOICE, FIELD(ownership_errors), FOR_NODE | FOR_OWN,
	  "warn|fail", "warn", .help = "what to do when ownership cannot be applied" },

	{ "heal", OPTION_CHOICE, FIELD(heal), FOR_RUN | FOR_RECOVER, "off|node|workloads|keep",
	  "node", .help = "where to replace a mount whose FUSE daemon has died, or to keep it" },
	{ "heal-delay", OPTION_DURATION, FIELD(heal_delay_ms), FOR_RUN, "TIME", "0s",
	  .help = "how long a plugin gets to heal such a mount itself" },
	{ "keep-timeout", OPTION_DURATION, FIELD(keep_timeout_ms), FOR_RUN, "TIME", "2m",
	  .help = "how long a keeper holds requests for the next daemon", .least = 1 },
	{ "keep-cache", OPTION_DURATION, FIELD(keep_cache_ms), FOR_RUN, "TIME", "1s",
	  .help = "how long a kept mount may cache names and attributes" },
	{ "keeper-socket", OPTION_SOCKET, FIELD(keeper_socket), FOR_RUN | FOR_KEEPER, "PATH",
	  .help = "the socket of 'nssup keeper', whose keepers outlive a container" },
	{ "probe", OPTION_CHOICE, FIELD(probe), FOR_RUN, "none|fuse|all", "all",
	  .help = "which mounts are asked for a sign of life now and then" },
	{ "probe-interval", OPTION_DURATION, FIELD(probe_interval_ms), FOR_RUN, "TIME", "10s",
	  .help = "how often, at most", .least = 1 },
	{ "volume-condition", OPTION_FLAG, FIELD(volume_condition), FOR_RUN,
	  .help = "report volume health to kubelet for a plugin that does not" },

	{ "prune", OPTION_FLAG, FIELD(prune), FOR_RECOVER,
	  .help = "remove this plugin's orphaned empty directories" },
	{ "restart-plugin", OPTION_FLAG, FIELD(restart_plugin), FOR_RECOVER,
	  .help = "first kill the plugin and start it again", .command_line = true },
	{ "forget", OPTION_FLAG, FIELD(forget), FOR_RECOVER,
	  .help = "drop the named volumes from the checkpoint", .command_line = true },
	{ "force", OPTION_FLAG, FIELD(force), FOR_RECOVER,
	  .help = "take steps for the named volumes that are otherwise refused",
	  .command_line = true },

	{ "fix", OPTION_FLAG, FIELD(fix), FOR_DOCTOR,
	  .help = "make the host's mounts that hold the roots shared", .command_line = true },
	{ "host", OPTION_FLAG, FIELD(host), FOR_DOCTOR,
	  .help = "take this for the node, though it looks like a container" },
	{ "dir", OPTION_TEXT, FIELD(dir), FOR_FLEXVOLUME, "DIR",
	  .help = "the driver directory (default: $FLEXVOLUME_DIR_PATH, else kubelet's)" },
	{ "init-timeout", OPTION_DURATION, FIELD(init_timeout_ms), FOR_FLEXVOLUME, "TIME", "30s",
	  .help = "how long a driver's init call may take", .least = 1 },

	{ "target", OPTION_ABSOLUTE, FIELD(target), FOR_VOLUME, "PATH",
	  .help = "where the volume is published" },
	{ "volume-id", OPTION_TEXT, FIELD(volume_id), FOR_NEW_VOLUME, "ID",
	  .help = "the driver's id of a volume that exists already" },
	{ "size", OPTION_SIZE, FIELD(size), FOR_NEW_VOLUME, "SIZE",
	  .help = "capacity to ask for, such as 500M or 10Gi" },
	{ "parameter", OPTION_PAIRS, FIELD(parameters), FOR_NEW_VOLUME, "KEY=VALUE",
	  .help = "a parameter for creating the volume" },
	{ "context", OPTION_PAIRS, FIELD(context), FOR_NEW_VOLUME, "KEY=VALUE",
	  .help = "an entry of the volume's context" },
	{ "fs-type", OPTION_TEXT, FIELD(fs_type), FOR_NEW_VOLUME, "TYPE",
	  .help = "the filesystem, such as ext4" },
	{ "mount-flag", OPTION_TEXTS, FIELD(mount_flags), FOR_NEW_VOLUME, "FLAG",
	  .help = "a mount option, such as noatime" },
	{ "access-mode", OPTION_CHOICE, FIELD(access_mode), FOR_NEW_VOLUME,
	  "single-node-writer|single-node-reader-only|multi-node-reader-only|"
	  "multi-node-single-writer|multi-node-multi-writer|single-node-single-writer|"
	  "single-node-multi-writer", "single-node-writer",
	  .help = "how the volume may be shared", .least = 1 },
	{ "block", OPTION_FLAG, FIELD(block), FOR_VOLUME,
	  .help = "a raw block device, not a filesystem" },
	{ "read-only", OPTION_FLAG, FIELD(read_only), FOR_VOLUME,
	  .help = "publish read-only" },

	{ "output", OPTION_TEXT, FIELD(output), FOR_PACKAGE, "PATH",
	  .help = "where to write the package" },
	{ "name", OPTION_TEXT, FIELD(name), FOR_PACKAGE, "NAME",
	  .help = "the driver's name" },
	{ "image", OPTION_TEXT, FIELD(image), FOR_PACKAGE, "IMAGE",
	  .help = "the driver's container image" },
	{ "rootfs", OPTION_TEXT, FIELD(rootfs), FOR_PACKAGE, "PATH",
	  .help = "for swarm and docker: the driver's files, as a directory or tar" },
	{ "catalogue", OPTION_TEXT, FIELD(catalogue), FOR_PACKAGE, "FILE",
	  .help = "YAML file of more drivers' recipes" },

	{ "bundle-image", OPTION_TEXT, FIELD(bundle_image), FOR_PACKAGE, "IMAGE",
	  .help = "an image that holds nssup's bundle at its root" },
	{ "namespace", OPTION_TEXT, FIELD(namespace), FOR_PACKAGE, "NAME",
	  .help = "where the plugin runs (default for kubernetes: kube-system)" },
	{ "kubelet-dir", OPTION_ABSOLUTE, FIELD(kubelet_dir), FOR_PACKAGE, "DIR",
	  .help = "for kubernetes: kubelet's --root-dir (default: /var/lib/kubelet)" },
	{ "attach-required", OPTION_FLAG, FIELD(attach_required), FOR_PACKAGE, NULL, "true",
	  .help = "for kubernetes: the driver has an attacher" },
	{ "rbac-get", OPTION_TEXTS, FIELD(rbac_get), FOR_PACKAGE, "RESOURCE",
	  .help = "for kubernetes: what the plugin may read, such as nodes" },
	{ "storage-class", OPTION_TEXT, FIELD(storage_class), FOR_PACKAGE, "NAME",
	  .help = "for kubernetes: the StorageClass (default: the driver's name)" },
	{ "default-class", OPTION_FLAG, FIELD(default_class), FOR_PACKAGE,
	  .help = "for kubernetes: make that class the default" },
	{ "wrap", OPTION_FLAG, FIELD(wrap), FOR_PACKAGE,
	  .help = "for kubernetes: put the plugins in standard input behind nssup" },
	{ "wrap-controllers", OPTION_FLAG, FIELD(wrap_controllers), FOR_PACKAGE,
	  .help = "with --wrap or --patch: the drivers' controllers too" },
	{ "add-csi-driver", OPTION_FLAG, FIELD(add_csi_driver), FOR_PACKAGE,
	  .help = "with --wrap: add a CSIDriver for a driver that has none" },
	{ "patch", OPTION_TEXT, FIELD(patch), FOR_PACKAGE, "FILE",
	  .help = "for kubernetes: write a kustomize patch for this DaemonSet" },
	{ "container", OPTION_TEXT, FIELD(container), FOR_PACKAGE, "NAME",
	  .help = "with --wrap or --patch: the plugin's container" },
	{ "node-only", OPTION_FLAG, FIELD(node_only), FOR_PACKAGE,
	  .help = "for nomad: the driver's controller is another job" },
	{ "volume-name", OPTION_TEXT, FIELD(volume_name), FOR_PACKAGE, "NAME",
	  .help = "for nomad: the volume's name (default: data)" },

	{ "dry-run", OPTION_FLAG, FIELD(dry_run), FOR_RECOVER | FOR_OWN,
	  .help = "show what would be done, and change nothing" },
	{ "json", OPTION_FLAG, FIELD(json),
	  FOR_STATUS | FOR_RECOVER | FOR_VOLUME | FOR_OWN | FOR_DOCTOR | FOR_FLEXVOLUME,
	  .help = "print the result as JSON" },
	{ "log-level", OPTION_CHOICE, FIELD(log_level), FOR_ALL, "error|warn|info|debug", "info",
	  .help = "how much to log" },
	{ "log-format", OPTION_CHOICE, FIELD(log_format), FOR_ALL, "text|json", "text",
	  .help = "the form of log lines" },
	{ "log-file", OPTION_TEXT, FIELD(log_file), FOR_RUN | FOR_LOGS, "PATH",
	  .help = "where a copy of nssup's and the plugin's output is kept" },
	{ "config", OPTION_TEXT, FIELD(config), FOR_ALL, "FILE",
	  .help = "YAML file of further options" },
	{ .name = NULL },
};
/* clang-format on */

_Static_assert(ARRAY_SIZE(options) <= SETTINGS_MAX_OPTIONS, "raise SETTINGS_MAX_OPTIONS");

const struct option_spec *option_find(const char *name, size_t length)
{
	for (const struct option_spec *option = options; option->name; option++)
		if (spelling_same(name, length, option->name, strlen(option->name)))
			return option;
	return NULL;
}

const struct option_spec *option_suggest(const char *name, size_t length, unsigned scopes)
{
	struct near_miss miss = { .typed = name, .length = length };

	for (const struct option_spec *option = options; option->name; option++)
		if (option->scopes & scopes)
			near_miss_consider(&miss, option->name);
	return miss.best ? option_find(miss.best, strlen(miss.best)) : NULL;
}

char *option_label(char label[OPTION_LABEL_SIZE], const struct option_spec *option,
		   enum setting_source source)
{
	bool variable = source == SOURCE_VARIABLE;
	static const char *const prefixes[] = { [SOURCE_DEFAULT] = "",
						[SOURCE_FILE] = "",
						[SOURCE_VARIABLE] = VARIABLE_PREFIX,
						[SOURCE_ANNOTATION] = ANNOTATION_PREFIX,
						[SOURCE_OPTION] = "--" };

	snprintf(label, OPTION_LABEL_SIZE, "%s%s", prefixes[source], option->name);
	for (char *c = label; variable && *c; c++)
		*c = *c == '-' ? '_' : toupper((unsigned char)*c);
	return label;
}

const char *option_fallback(const struct option_spec *option, enum option_scope scope)
{
	/* Whoever runs `nssup own` asks for the walk. */
	if (option->type == OPTION_CHANGE && scope == FOR_OWN)
		return "Always";
	/* And a script would take its status 0 for success. */
	if (option->offset == FIELD(ownership_errors) && scope == FOR_OWN)
		return "fail";
	return option->fallback;
}

char *option_choice(char word[OPTION_LABEL_SIZE], const struct option_spec *option, int number)
{
	const char *choices = option->value;

	for (int i = option->least; i < number; i++)
		choices += strcspn(choices, "|") + 1;
	snprintf(word, OPTION_LABEL_SIZE, "%.*s", (int)strcspn(choices, "|"), choices);
	return word;
}

bool option_is_choice(const struct option_spec *option)
{
	return option->type == OPTION_CHOICE || option->type == OPTION_CHANGE;
}

bool option_is_repeatable(const struct option_spec *option)
{
	return option->type == OPTION_DIRS || option->type == OPTION_TEXTS ||
	       option->type == OPTION_PAIRS;
}
