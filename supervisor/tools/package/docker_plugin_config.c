#include "supervisor/tools/package/docker_plugin_config.h"

#include <string.h>
#include <sys/capability.h>

#include "nsutil/log.h"
#include "nsutil/path.h"
#include "policy/broker/call.h"
#include "policy/names.h"
#include "supervisor/config/options.h"
#include "supervisor/worker/bundle.h"
#include "supervisor/worker/json.h"

const char *docker_plugin_fixed_option(const struct docker_plugin_kind *kind, const char *name)
{
	const struct {
		const char *name, *value;
	} fixed[] = {
		{ "orchestrator", "swarm" },
		{ "listen", PLUGIN_SOCKET_DIR PLUGIN_CSI_SOCKET },
		{ "docker-socket", kind->volume_socket },
		{ "state-dir", SWARM_STATE_DIR },
		{ "log-file", SWARM_LOG_FILE },
		/* An upgrade keeps the old variables, so the package's options are in a file. */
		{ "config", "/" PLUGIN_BUNDLE_DIR "/" PLUGIN_OPTIONS_FILE },
	};

	for (size_t i = 0; i < ARRAY_SIZE(fixed); i++)
		if (strcmp(fixed[i].name, name) == 0)
			return fixed[i].value;
	return NULL;
}

static int add_variable(json_t *list, const char *name, const char *value, const char *help)
{
	return json_array_append_new(list, json_pack("{s:s, s:s*, s:s, s:[s]}", "name", name,
						     "description", help, "value", value,
						     "settable", "value"));
}

static json_t *variables(const struct docker_plugin_kind *kind, const struct recipe *recipe)
{
	json_auto_t *list = json_array();
	json_auto_t *others = json_copy(recipe->environment);
	const char *name;
	json_t *value;

	for (const struct option_spec *option = options; option->name; option++) {
		const char *fixed = docker_plugin_fixed_option(kind, option->name);
		char label[OPTION_LABEL_SIZE];

		if (!(option->scopes & FOR_RUN) || option->command_line)
			continue;
		option_label(label, option, SOURCE_VARIABLE);
		const char *given = object_string(others, label);
		if (add_variable(list, label, fixed ?: given ?: "", option->help) < 0)
			return NULL;
		json_object_del(others, label);
	}
	json_object_foreach(others, name, value)
		if (add_variable(list, name, json_string_value(value), NULL) < 0)
			return NULL;
	return others ? json_incref(list) : NULL;
}

/* A plugin that asks for such a capability cannot start at all. A machine without CAP_SYS_ADMIN is
 * a build container, which says nothing about the nodes. */
static bool machine_lacks(int capability)
{
	return cap_get_bound(CAP_SYS_ADMIN) == 1 && cap_get_bound(capability) != 1;
}

/* Docker adds these to its own fourteen. nssup takes from the plugin what the profile refuses. */
static json_t *capabilities(const struct profile *profile, uint64_t for_workloads)
{
	uint64_t own = BIT(CAP_SYS_ADMIN) | (profile->module_count ? BIT(CAP_SYS_MODULE) : 0) |
		       (profile->brokered ? broker_capabilities() : 0) | for_workloads;
	uint64_t wanted = own | profile_capability_mask(profile);
	json_auto_t *list = json_array();
	char name[NAMES_CAPABILITY_SIZE];

	for (int number = 0; number <= CAP_CHECKPOINT_RESTORE; number++) {
		if (!(wanted & BIT(number)))
			continue;

		names_capability_name(number, name);
		if (!(own & BIT(number)) && machine_lacks(number))
			log_warn("leaving out %s, which Docker could not grant on this machine",
				 name);
		else if (json_array_append_new(list, json_string(name)) < 0)
			return NULL;
	}
	return json_incref(list);
}

/* A plugin that may mount attaches devices, and has to see them appear. */
static bool needs_devices(const struct profile *profile)
{
	return profile->brokered || profile_capability_mask(profile) & BIT(CAP_SYS_ADMIN);
}

static json_t *mounts(const struct recipe *recipe, const struct profile *profile)
{
	json_auto_t *list = json_copy(recipe->mounts);

	if (needs_devices(profile) && !array_has(list, "destination", "/dev") &&
	    json_array_insert_new(list, 0, recipe_bind("dev", "/dev", "/dev", false)) < 0)
		return NULL;
	return json_incref(list);
}

static json_t *entrypoint(const struct recipe *recipe)
{
	json_auto_t *words =
		json_pack("[s, s, s]", "/" PLUGIN_BUNDLE_DIR "/" BUNDLE_LAUNCHER, "run", "--");

	return json_array_extend(words, recipe->command) < 0 ? NULL : json_incref(words);
}

/* What nssup needs to see which containers have a volume, and to heal it in them. With any of these
 * it needs the host's processes too. */
static uint64_t workload_capabilities(const struct docker_plugin_kind *kind,
				      const struct recipe *recipe)
{
	const char *heal = object_string(recipe->options, "heal");

	if (heal && strcasecmp(heal, "workloads") == 0)
		return BIT(CAP_SYS_PTRACE) | BIT(CAP_SYS_CHROOT);
	return kind->volume_socket ? BIT(CAP_SYS_PTRACE) : 0;
}

json_t *docker_plugin_config(const struct docker_plugin_kind *kind, const struct recipe *recipe,
			     const struct profile *profile)
{
	const char *description = object_string(recipe->about, "description");
	uint64_t for_workloads = workload_capabilities(kind, recipe);

	/* clang-format off */
	return json_pack("{s:s, s:{s:[s, s*], s:s}, s:o, s:O*, s:{s:s, s:s, s:[s], s:[]}, s:o, "
			 "s:{s:s}, s:o*, s:s, s:o, s:{s:o, s:b}}",
		"description", description ?: "A CSI driver under nssup",
		"interface",
			"types", kind->types[0], kind->types[1],
			"socket", path_last_name(kind->volume_socket ?: PLUGIN_SOCKET_DIR PLUGIN_CSI_SOCKET),
		"entrypoint", entrypoint(recipe),
		"workdir", json_object_get(recipe->about, "workdir"),
		"args",
			"name", "args",
			"description", "further arguments for the driver",
			"settable", "value",
			"value",
		"env", variables(kind, recipe),
		"network",
			"type", "host",
		"pidhost", for_workloads ? json_true() : NULL,
		"propagatedMount", SWARM_TARGET_ROOT,
		"mounts", mounts(recipe, profile),
		"linux",
			"capabilities", capabilities(profile, for_workloads),
			"allowAllDevices", needs_devices(profile));
	/* clang-format on */
}
