#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "nsutil/path.h"
#include "policy/export.h"
#include "policy/names.h"
#include "supervisor/broker/handover.h"
#include "supervisor/config/options.h"
#include "supervisor/container/hook/hook.h"
#include "supervisor/container/hook/oci.h"
#include "supervisor/tools/package/package.h"
#include "supervisor/worker/bundle.h"
#include "supervisor/worker/json.h"

static bool is_for_hook(const struct option_spec *option)
{
	return option->scopes & (FOR_HOOK | FOR_RUN) && strcmp(option->name, "profile") != 0 &&
	       strcmp(option->name, "config") != 0;
}

static int add_word(json_t *list, const char *prefix, const char *name, const char *value,
		    struct err *e)
{
	if (json_array_append_new(list, json_sprintf("%s%s=%s", prefix, name, value)) < 0)
		return err_set(e, ERR_INVALID, 0, "the value of %s%s is not UTF-8 text", prefix,
			       name);
	return 0;
}

/* The words have passed arguments_parse(). */
static int add_options(json_t *args, char *const *words, struct err *e)
{
	for (; *words && strcmp(*words, "--") != 0; words++) {
		if (strncmp(*words, "--", 2) != 0)
			continue;

		const char *equals = strchrnul(*words, '=');
		const struct option_spec *option = option_find(*words + 2, equals - *words - 2);
		const char *value = *equals ? equals + 1 : "true";
		if (!*equals && option->type != OPTION_FLAG)
			value = *++words;
		if (is_for_hook(option) && add_word(args, "--", option->name, value, e) < 0)
			return -1;
	}
	return 0;
}

static int add_variables(json_t *env, const struct settings *settings, struct err *e)
{
	char name[OPTION_LABEL_SIZE];

	for (const struct option_spec *option = options; option->name; option++)
		if (is_for_hook(option) && settings->sources[option - options] == SOURCE_VARIABLE &&
		    add_word(env, "", name, getenv(option_label(name, option, SOURCE_VARIABLE)),
			     e) < 0)
			return -1;
	return 0;
}

/* At poststop the hook only ends a supervisor. An annotation or the file may yet ask for one. */
static bool may_supervise(const struct settings *settings)
{
	return hook_wants_supervisor(settings) || settings->allowed_host_dirs.count > 0 ||
	       settings->config;
}

static int add_secret_store(json_t *env, const struct settings *settings, struct err *e)
{
	if (!may_supervise(settings) || settings_is_set(settings, "secret-store"))
		return 0;
	return add_word(env, VARIABLE_PREFIX, "SECRET_STORE", HOST_SECRET_STORE, e);
}

/* Each option reaches the hook in the way that it reached us, and so keeps its precedence. */
static json_t *describe_hook(const struct settings *settings, char *const *words, struct err *e)
{
	char self[PATH_MAX], file[PATH_MAX];

	if (!realpath(bundle_self(), self) ||
	    (settings->config && !realpath(settings->config, file)))
		return err_set_null(e, ERR_INTERNAL, errno,
				    "cannot find the full path of nssup or of --config");

	json_auto_t *hook =
		json_pack("{s:s, s:[s, s], s:[]}", "path", self, "args", "nssup", "hook", "env");
	json_t *args = json_object_get(hook, "args");
	if (!hook)
		return err_set_null(e, ERR_INVALID, 0, "the path '%s' is not UTF-8 text", self);
	if (add_options(args, words, e) < 0 ||
	    (settings->config && add_word(args, "--", "config", file, e) < 0) ||
	    add_variables(json_object_get(hook, "env"), settings, e) < 0 ||
	    add_secret_store(json_object_get(hook, "env"), settings, e) < 0)
		return NULL;
	return json_incref(hook);
}

/* The member of that type, which is added if it is absent or null. */
static json_t *member(json_t *object, const char *key, json_type type, struct err *e)
{
	json_t *value = json_object_get(object, key);

	if (!object)
		return NULL;
	if (!value || json_is_null(value)) {
		value = type == JSON_ARRAY ? json_array() : json_object();
		if (json_object_set_new(object, key, value) == 0)
			return value;
		return err_nomem_null(e);
	}
	if (json_typeof(value) == type)
		return value;
	return err_set_null(e, ERR_INVALID, 0, "'%s' is not %s", key,
			    type == JSON_ARRAY ? "an array" : "an object");
}

static bool has_word(json_t *args, size_t index, const char *word)
{
	const char *text = json_string_value(json_array_get(args, index));

	return text && strcmp(basename(text), word) == 0;
}

static void remove_ours(json_t *stage)
{
	for (size_t i = json_array_size(stage); i-- > 0;) {
		json_t *args = json_object_get(json_array_get(stage, i), "args");

		if (has_word(args, 0, "nssup") && has_word(args, 1, "hook"))
			json_array_remove(stage, i);
	}
}

static int set_hooks(json_t *config, json_t *hook, bool poststop, struct err *e)
{
	static const char *const stages[] = { "createRuntime", "poststop" };
	json_t *hooks = member(config, "hooks", JSON_OBJECT, e), *stage;
	const char *name;

	json_object_foreach(hooks, name, stage)
		remove_ours(stage);
	for (size_t i = 0; i < (poststop ? ARRAY_SIZE(stages) : 1); i++) {
		if (!(stage = member(hooks, stages[i], JSON_ARRAY, e)))
			return -1;
		if (json_array_append(stage, hook) < 0)
			return err_nomem(e);
	}
	return 0;
}

/* runc refuses to start a container with a capability that it does not hold itself. */
static uint64_t grantable(uint64_t mask)
{
	char name[NAMES_CAPABILITY_SIZE];

	for (cap_value_t number = 0; number < PROFILE_CAPABILITY_COUNT; number++) {
		int bound = cap_get_bound(number);

		if (!(mask >> number & 1) || bound > 0)
			continue;
		mask &= ~(UINT64_C(1) << number);
		if (bound == 0)
			log_warn("leaving out %s, which this machine cannot grant",
				 names_capability_name(number, name));
	}
	return mask;
}

/* As in policy/capabilities.h: only a user other than root needs the last two sets. */
static json_t *describe_capabilities(const struct profile *profile, bool is_root)
{
	json_auto_t *names = export_capabilities(grantable(profile_capability_mask(profile)));

	return json_pack("{s:O, s:O, s:O, s:O*, s:O*}", "bounding", names, "effective", names,
			 "permitted", names, "inheritable", is_root ? NULL : names, "ambient",
			 is_root ? NULL : names);
}

/* Under a hook, the runtime has to protect what policy/sandbox/ protects under `run`. */
static int make_kernel_settings_read_only(json_t *platform, struct err *e)
{
	static const char *const paths[] = { "/proc/bus",           "/proc/fs",
					     "/proc/irq",           "/proc/sys",
					     "/proc/sysrq-trigger", "/sys" };
	json_t *list = member(platform, "readonlyPaths", JSON_ARRAY, e);

	for (size_t i = 0; list && i < ARRAY_SIZE(paths); i++)
		if (!array_has(list, "", paths[i]) &&
		    json_array_append_new(list, json_string(paths[i])) < 0)
			return err_nomem(e);
	return list ? 0 : -1;
}

static int set_profile(json_t *config, const struct profile *profile, const char *listener,
		       struct err *e)
{
	if (!profile_confines(profile))
		return 0;

	json_t *process = member(config, "process", JSON_OBJECT, e);
	json_t *platform = process ? member(config, "linux", JSON_OBJECT, e) : NULL;
	if (!platform)
		return -1;

	json_t *uid = json_object_get(json_object_get(process, "user"), "uid");
	if (json_object_set_new(process, "capabilities",
				describe_capabilities(profile, oci_config_number(uid) == 0)) < 0 ||
	    json_object_set_new(process, "noNewPrivileges", json_true()) < 0)
		return err_nomem(e);
	if (!profile_filters_syscalls(profile))
		return 0;
	if (profile->brokered && make_kernel_settings_read_only(platform, e) < 0)
		return -1;

	json_t *seccomp = export_seccomp(profile, listener, e);
	if (!seccomp)
		return -1;
	return json_object_set_new(platform, "seccomp", seccomp) < 0 ? err_nomem(e) : 0;
}

/* Under `run` the sandbox hides it; here only the bundle's author can. */
static void warn_if_visible(json_t *config, const char *path, const char *consequence)
{
	char resolved[PATH_MAX], source[PATH_MAX];
	struct err ignored;
	json_t *mount;
	size_t i;

	if (!path || path_resolve(resolved, path, &ignored) < 0)
		return;
	json_array_foreach(json_object_get(config, "mounts"), i, mount) {
		const char *given = object_string(mount, "source");

		if (given && *given == '/' && realpath(given, source) &&
		    path_below(source, resolved))
			log_warn("the container mounts '%s', which holds %s; move one of the two",
				 given, consequence);
	}
}

static void warn_of_visible_files(json_t *config, const struct settings *settings,
				  const char *listener)
{
	if (!*listener)
		return;
	warn_if_visible(config, listener,
			"--state-dir, so the plugin can command its broker's supervisor");
	warn_if_visible(config,
			settings->secret_store ? settings_secret_store(settings)
					       : HOST_SECRET_STORE,
			"--secret-store, so the plugin can read stored secrets");
}

/* All at once, through a symlink, and with the owner and mode that the file had. */
static int replace_config(const char *bundle, const char *text, struct err *e)
{
	char given[PATH_MAX], path[PATH_MAX], temporary[PATH_MAX + sizeof ".XXXXXX"];
	struct stat old;

	snprintf(given, sizeof given, "%s/config.json", bundle);
	if (!realpath(given, path) || stat(path, &old) < 0)
		return err_sys(e, "cannot find '%s'", given);
	snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);

	AUTO_FD int fd = mkostemp(temporary, O_CLOEXEC);
	if (fd >= 0 && fd_write_all(fd, text, strlen(text)) == 0 &&
	    (fchown(fd, old.st_uid, old.st_gid) == 0 || errno == EPERM) &&
	    fchmod(fd, old.st_mode & 0777) == 0 && fsync(fd) == 0 && rename(temporary, path) == 0)
		return 0;
	err_fill(e, ERR_INTERNAL, errno, "cannot write '%s'", path);
	if (fd >= 0)
		unlink(temporary);
	return -1;
}

static int rewrite_config(const char *bundle, json_t *hook, const struct settings *settings,
			  const struct profile *profile, const char *listener, struct err *e)
{
	json_auto_t *config = oci_config_read(bundle, true, e);

	if (!config)
		return -1;
	if (set_hooks(config, hook, may_supervise(settings), e) < 0 ||
	    set_profile(config, profile, listener, e) < 0)
		return err_wrap(e, "cannot change '%s/config.json'", bundle);
	warn_of_visible_files(config, settings, listener);

	AUTO_FREE char *text = oci_config_dump(config);
	return text ? replace_config(bundle, text, e) : err_nomem(e);
}

/* The hook then reads the profile at each start. */
static int pass_profile(json_t *hook, const struct settings *settings,
			const struct profile *profile, char listener[PATH_MAX], struct err *e)
{
	char file[PATH_MAX];

	if (!hook_uses_profile(profile))
		return 0;
	if (profile->brokered && !hook_wants_supervisor(settings))
		return err_set(e, ERR_INVALID, 0,
			       "under the profile '%s' a supervisor mounts for the plugin; give "
			       "--listen and --plugin-socket",
			       profile->name);
	if (profile->files[0] && !realpath(profile->files[0], file))
		return err_sys(e, "cannot find the full path of '%s'", profile->files[0]);
	if (profile->brokered && handover_path(listener, settings->state_dir, e) < 0)
		return -1;
	return add_word(json_object_get(hook, "args"), "--", "profile",
			profile->files[0] ? file : profile->name, e);
}

int package_oci(const struct settings *settings, const struct arguments *arguments, struct err *e)
{
	if (arguments->operand_count == 0 || arguments->plugin || settings->output)
		return err_set(e, ERR_INVALID, 0,
			       "usage: nssup package oci BUNDLE [options of 'nssup hook']");
	if (hook_check_settings(settings, e) < 0)
		return -1;

	json_auto_t *hook = describe_hook(settings, arguments->words, e);
	AUTO_PROFILE struct profile *profile = hook ? profile_load(settings->profile, e) : NULL;
	char listener[PATH_MAX] = "";

	if (!profile || pass_profile(hook, settings, profile, listener, e) < 0)
		return -1;
	return rewrite_config(arguments->operands[0], hook, settings, profile, listener, e);
}
