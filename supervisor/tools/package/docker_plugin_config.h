/* docker_plugin_config.h: the config.json of a Docker plugin that runs a driver under nssup. */
#pragma once

#include "policy/profile.h"
#include "supervisor/config/settings.h"
#include "supervisor/tools/package/recipe.h"

/* In the plugin's root filesystem: the bundle, and these two beside it. */
#define PLUGIN_BUNDLE_DIR ".nssup"
#define PLUGIN_OPTIONS_FILE "options.json"
#define PLUGIN_PROFILE_FILE "profile.yaml"

/* Docker looks for a plugin's socket here. */
#define PLUGIN_SOCKET_DIR "/run/docker/plugins/"
#define PLUGIN_CSI_SOCKET "csi.sock"

/* What differs between a plugin for Swarm and one for plain Docker. */
struct docker_plugin_kind {
	const char *types[2]; /* of its interface; the second may be NULL */
	/* Its --docker-socket, which Docker then uses in place of the CSI socket; or NULL. */
	const char *volume_socket;
	/* Checks the settings once they are in the recipe, which it may amend. */
	int (*check)(struct recipe *recipe, const struct settings *settings, struct err *e);
};

/* The value that Docker's layout requires for the option of this name, or NULL. */
const char *docker_plugin_fixed_option(const struct docker_plugin_kind *kind, const char *name);

/* NULL if memory has run out. */
json_t *docker_plugin_config(const struct docker_plugin_kind *kind, const struct recipe *recipe,
			     const struct profile *profile);
