/* deployment.h: what Kubernetes and Nomad have in common. Both run the driver's own image, into
 * which a first container copies the bundle, and both give nssup its options as variables. */
#pragma once

#include <jansson.h>

#include "supervisor/config/command_line.h"
#include "supervisor/tools/package/document.h"

/* Of the volumes in a package. */
#define DEPLOYMENT_VOLUME_OPTIONS "parameter fs-type mount-flag"

struct deployment_rules {
	const char *target; /* for messages: "package nomad" */
	/* Names of options, with spaces between. */
	const char *needs;
	const char *takes; /* beside those, and those of `run` */
	const char *fixes; /* those of `run` that it sets itself, beside the sockets' */
	bool needs_plugin;
};

/* Checks the command line against the rules. Returns the options of `run` that were given, as
 * given.h has them, or NULL. */
json_t *deployment_options(const struct deployment_rules *rules, const struct settings *settings,
			   const struct arguments *arguments, struct err *e);

/* Adds `template` for each option, with the name and the value of its variable. */
void deployment_add_variables(struct document *document, const char *template, json_t *options);

enum {
	NUMBER_SIZE = 24
};

/* How many seconds the orchestrator should allow for a stop. Returns `out`. */
const char *deployment_grace(char out[NUMBER_SIZE], const struct settings *settings);
