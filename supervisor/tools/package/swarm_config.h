/* swarm_config.h: the config.json of a Docker plugin that runs a driver under nssup. */
#pragma once

#include "policy/profile.h"
#include "supervisor/tools/package/recipe.h"

/* In the plugin's root filesystem: the bundle, and these two beside it. */
#define SWARM_BUNDLE_DIR ".nssup"
#define SWARM_OPTIONS_FILE "options.json"
#define SWARM_PROFILE_FILE "profile.yaml"

/* The value that Docker's layout requires for the option of this name, or NULL. */
const char *swarm_fixed_option(const char *name);

/* NULL if memory has run out. */
json_t *swarm_config(const struct recipe *recipe, const struct profile *profile);
