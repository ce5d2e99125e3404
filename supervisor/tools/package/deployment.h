/* deployment.h: what Kubernetes and Nomad have in common. Both run the driver's own image, into
 * which a first container copies the bundle, and both give nssup its options as variables. */
#pragma once

#include <jansson.h>

#include "supervisor/config/command_line.h"
#include "supervisor/tools/package/catalogue.h"
#include "supervisor/tools/package/document.h"

/* Of the volumes in a package. */
#define DEPLOYMENT_VOLUME_OPTIONS "parameter fs-type mount-flag"

struct deployment_rules {
	const char *target; /* for messages: "package nomad" */
	/* Names of options, with spaces between. */
	const char *needs;
	const char *takes; /* beside those, and those of `run` */
	const char *fixes; /* those of `run` that it sets itself, beside the sockets' */
};

/* Checks the command line against the rules. Returns the options of `run` that were given, as
 * given.h has them, or NULL. */
json_t *deployment_options(const struct deployment_rules *rules, const struct settings *settings,
			   struct err *e);

/* Gives `options` what the driver's recipe adds to them. `recipe` is NULL for an unknown driver. */
int deployment_add_recipe(const struct recipe *recipe, const char *image, json_t *options,
			  struct err *e);

/* Looks --image up in the catalogue, and does that to `values`. Returns the plugin's command line
 * as an array: the words after "--", behind the image's entrypoint if they begin with an option; or
 * else the recipe's. */
json_t *deployment_command(const struct settings *settings, char *const *given, json_t *values,
			   struct err *e);

/* Whether the plugin's container needs the host's process namespace. */
bool deployment_needs_host_pids(const json_t *options);

/* Adds `template` for each option, with the name and the value of its variable. */
void deployment_add_variables(struct document *document, const char *template, json_t *options);

enum {
	NUMBER_SIZE = 24
};

/* How many seconds the orchestrator should allow for a stop. Returns `out`. */
const char *deployment_grace(char out[NUMBER_SIZE], const struct settings *settings);
