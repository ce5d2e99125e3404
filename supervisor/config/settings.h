/* settings.h: every option's value, from the command line, NSSUP_* variables and a YAML file.
 *
 * An option that the command does not take keeps its default. Text that is unset is NULL. The
 * struct owns all that it points to. options.c has the table;
 * docs/reference/configuration.md has the rules. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "nsutil/err.h"
#include "nsutil/log.h"
#include "nsutil/own/spec.h"
#include "nsutil/text_list.h"
#include "supervisor/config/preset.h"

/* What a full --log-file is kept as, after its own name. */
#define OLDER_LOG_SUFFIX ".1"

/* One bit per command: the options that it takes. */
enum option_scope {
	FOR_RUN = 1 << 0,
	FOR_STATUS = 1 << 1,
	FOR_POLICY = 1 << 2,
	FOR_RECOVER = 1 << 3,
	FOR_VOLUME = 1 << 4,
	FOR_OWN = 1 << 5,
	FOR_PREPARE = 1 << 6,
	FOR_HOOK = 1 << 7,
	FOR_LOGS = 1 << 8,
	FOR_DOCTOR = 1 << 9,
	FOR_FLEXVOLUME = 1 << 10,
	FOR_PACKAGE = 1 << 11,
	FOR_KEEPER = 1 << 12
};

/* Where a value came from, weakest first. */
enum setting_source {
	SOURCE_DEFAULT,
	SOURCE_FILE,
	SOURCE_VARIABLE,
	SOURCE_ANNOTATION,
	SOURCE_OPTION
};

enum restart_policy {
	RESTART_ALWAYS,
	RESTART_ON_FAILURE,
	RESTART_NEVER
};

enum guard_mode {
	GUARDS_ENFORCE,
	GUARDS_WARN
};

enum heal_mode {
	HEAL_OFF,
	HEAL_NODE,
	HEAL_WORKLOADS,
	HEAL_KEEP
};

enum probe_scope {
	PROBE_NONE,
	PROBE_FUSE,
	PROBE_ALL
};

enum fs_group_policy {
	FS_GROUP_POLICY_FILE,
	FS_GROUP_POLICY_RWO_WITH_FS_TYPE,
	FS_GROUP_POLICY_NONE
};

enum ownership_errors {
	OWNERSHIP_ERRORS_WARN,
	OWNERSHIP_ERRORS_FAIL
};

struct pair {
	char *key, *value;
};

/* Keys are unique and not empty. */
struct pair_list {
	struct pair *items;
	size_t count;
};

enum {
	SETTINGS_MAX_OPTIONS = 128
};

/* Fields are grouped by subject. */
struct settings {
	char *config;
	enum log_level log_level;
	enum log_format log_format;
	char *log_file;
	char *state_dir;
	char *docker_plugin;
	bool security_context, from_scratch;
	bool json;
	bool dry_run;

	char *listen;        /* a path, without unix://; defaults to $CSI_ENDPOINT */
	char *plugin_socket; /* a path, without unix:// */
	enum orchestrator orchestrator;
	struct text_list staging_roots, target_roots; /* absolute; if empty, use the preset's */
	char *profile;
	char *node_name;
	enum restart_policy restart;
	bool create_target;
	char *default_fs_type;
	struct text_list default_mount_flags;
	enum guard_mode guards;
	bool unmounted_ok;
	int64_t call_timeout_ms, worker_timeout_ms;  /* above 0 */
	int64_t network_timeout_ms, stop_timeout_ms; /* 0 means do not wait */
	char *secrets;                               /* the file's name */
	char *secret_store;                          /* see settings_secret_store() */

	char *registration_dir, *registration_path;
	char *http_endpoint;
	char *docker_socket;
	int64_t docker_release_ms;

	struct ownership_spec ownership; /* from --owner to --ownership-method */
	enum fs_group_policy fs_group_policy;
	bool mount_group;
	enum ownership_errors ownership_errors;

	pid_t pid; /* or 0 */
	struct text_list shares, allowed_host_dirs;
	bool allow_pod_annotations;

	enum heal_mode heal;
	enum probe_scope probe;
	int64_t heal_delay_ms, probe_interval_ms;
	int64_t keep_timeout_ms, keep_cache_ms;
	char *keeper_socket;
	bool volume_condition;

	bool prune, forget, force, restart_plugin;

	bool fix, host;
	char *dir;
	int64_t init_timeout_ms;

	char *target; /* absolute */
	char *volume_id;
	struct pair_list parameters, context;
	struct text_list mount_flags;
	int64_t size; /* bytes, or 0 */
	char *fs_type;
	int access_mode; /* the number of CSI's VolumeCapability.AccessMode.Mode */
	bool block, read_only;

	char *output, *name, *image, *rootfs, *catalogue;

	char *bundle_image, *namespace, *kubelet_dir, *storage_class, *patch, *container;
	char *volume_name;
	struct text_list rbac_get;
	bool attach_required, default_class, node_only;
	bool wrap, wrap_controllers, add_csi_driver;

	enum option_scope scope;
	unsigned char sources[SETTINGS_MAX_OPTIONS]; /* by row of the option table */
};

/* Fills in the defaults of one command. Call settings_free() even if it fails. */
int settings_init(struct settings *settings, enum option_scope scope, struct err *e);
void settings_free(struct settings *settings);
#define AUTO_SETTINGS __attribute__((cleanup(settings_free)))

/* Sets the option `name` ("fs-group") from text. Does nothing if a stronger source has set it, or
 * if the command does not take it. A repeatable option gains an item from SOURCE_OPTION, and a
 * whole list, written as in a variable, from the others. An unknown name or a bad value is
 * ERR_INVALID, and names the option as that source spells it. */
int settings_set(struct settings *settings, const char *name, const char *text,
		 enum setting_source source, struct err *e);

/* Did the user set the option `name`, in any of the three ways? It must be in the table. */
bool settings_is_set(const struct settings *settings, const char *name);
enum setting_source settings_source(const struct settings *settings, const char *name);

/* The directory of --secret-store, or NULL. */
const char *settings_secret_store(const struct settings *settings);
