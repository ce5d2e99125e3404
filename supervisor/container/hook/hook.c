#include "supervisor/container/hook/hook.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/container.h"
#include "nsutil/fd.h"
#include "nsutil/path.h"
#include "policy/modules.h"
#include "supervisor/container/prepare.h"
#include "supervisor/container/share.h"
#include "supervisor/worker/json.h"

/* A CSI_ENDPOINT that the runtime happens to pass on asks for nothing. */
bool hook_wants_supervisor(const struct settings *settings)
{
	return settings_is_set(settings, "listen") || settings->plugin_socket;
}

static int check_absolute(const char *option, const char *path, struct err *e)
{
	if (path && *path != '/')
		return err_set(e, ERR_INVALID, 0, "--%s: a hook needs an absolute path, not '%s'",
			       option, path);
	return 0;
}

/* As for every command, a variable or a file may hold options that are meant for another. */
static int check_useful(const struct settings *settings, struct err *e)
{
	static const struct {
		const char *option, *reason;
	} idle[] = {
		{ "restart", "the runtime starts the plugin" },
		{ "node-name", "the runtime starts the plugin" },
		{ "log-file", "its supervisor writes to 'log' in --state-dir" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(idle); i++)
		if (settings_source(settings, idle[i].option) == SOURCE_OPTION)
			return err_set(e, ERR_INVALID, 0, "a hook does not take --%s: %s",
				       idle[i].option, idle[i].reason);
	return 0;
}

bool hook_uses_profile(const struct profile *profile)
{
	return profile->brokered || profile->module_count > 0;
}

int hook_apply_profile(const struct settings *settings, struct err *e)
{
	if (!settings_is_set(settings, "profile"))
		return 0;

	AUTO_PROFILE struct profile *profile = profile_load(settings->profile, e);
	if (!profile || modules_load(profile, e) < 0)
		return -1;
	if (profile_confines(profile) && !hook_uses_profile(profile) &&
	    settings_source(settings, "profile") == SOURCE_OPTION)
		return err_set(
			e, ERR_INVALID, 0,
			"a hook cannot confine the plugin; give --profile to 'nssup package oci'");
	return 0;
}

int hook_check_settings(const struct settings *settings, struct err *e)
{
	char state_dir[PATH_MAX];

	if (check_useful(settings, e) < 0)
		return -1;
	if (!hook_wants_supervisor(settings))
		return shares_check_apart(&settings->shares, NULL, e);
	if (!settings_is_set(settings, "listen") || !settings->plugin_socket)
		return err_set(e, ERR_INVALID, 0,
			       "a supervisor needs both --listen and --plugin-socket");
	if (check_absolute("listen", settings->listen, e) < 0 ||
	    check_absolute("plugin-socket", settings->plugin_socket, e) < 0 ||
	    check_absolute("state-dir", settings->state_dir, e) < 0 ||
	    check_absolute("secrets", settings->secrets, e) < 0 ||
	    check_absolute("secret-store", settings_secret_store(settings), e) < 0 ||
	    check_absolute("registration-dir", settings->registration_dir, e) < 0 ||
	    path_resolve(state_dir, settings->state_dir, e) < 0)
		return -1;
	return shares_check_apart(&settings->shares, state_dir, e);
}

/* Without a rootfsPropagation, runc changes nothing after the pivot, and crun makes all private. */
static bool keeps_propagation(const struct mntns *ns, const char *propagation)
{
	static const char runc[] = "runc:[";
	struct err ignored;

	if (*propagation)
		return strcmp(propagation, "rshared") == 0 || strcmp(propagation, "shared") == 0;

	AUTO_FREE char *name = file_read(ns->process_fd, "comm", 64, NULL, &ignored);
	return name && strncmp(name, runc, strlen(runc)) == 0;
}

int hook_open_container(struct hook *hook, struct err *e)
{
	const struct oci_state *state = &hook->state;
	char given[2 * PATH_MAX], rootfs[PATH_MAX];

	json_auto_t *config = oci_config_read(state->bundle, false, e);
	if (!config)
		return -1;

	const char *root = object_text(config, "root.path");
	const char *propagation = object_text(config, "linux.rootfsPropagation");
	if (!*root)
		return err_set(e, ERR_INVALID, 0, "'%s/config.json' has no root.path",
			       state->bundle);
	snprintf(given, sizeof given, "%s/%s", *root == '/' ? "" : state->bundle, root);
	if (!realpath(given, rootfs))
		return err_set(e, ERR_INVALID, errno, "cannot find the container's root '%s'",
			       root);
	if (container_open(&hook->ns, state->pid, e) < 0 || container_check_apart(&hook->ns, e) < 0)
		return -1;

	int pivoted = container_use_rootfs(&hook->ns, rootfs, e);
	if (pivoted < 0)
		return -1;
	/* By now the container may have ended, and its process id be another's. */
	if (!pivoted && state->running)
		return err_set(e, ERR_STATE, 0, "the root of process %d is not '%s'", state->pid,
			       rootfs);
	hook->pivoted = pivoted;
	hook->unsettled = !pivoted && !keeps_propagation(&hook->ns, propagation);
	return 0;
}

int hook_prepare(const struct hook *hook, const struct mntns *ns, struct err *e)
{
	const struct settings *settings = hook->settings;

	/* With a supervisor, the ownership options are the volumes', as they are for `run`. */
	if (prepare_is_asked(settings))
		return prepare_container(ns, settings, !hook_wants_supervisor(settings), e);
	return hook_wants_supervisor(settings) ? 0
					       : err_set(e, ERR_INVALID, 0, PREPARE_NOTHING_ASKED);
}
