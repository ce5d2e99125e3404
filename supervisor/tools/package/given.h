/* given.h: the options of `run` that the user gave to `package`, to be passed on. */
#pragma once

#include <jansson.h>

#include "supervisor/config/settings.h"

/* Sets each in `object` as a --config file would have it: the option's name, and its value as text
 * or a list of texts. --config itself is left out, since its keys are among them. */
int given_options(json_t *object, const struct settings *settings, struct err *e);

/* Gives `object` that --secret-store unless it has one. */
int given_default_store(json_t *object, const char *dir, struct err *e);

/* Finds what would otherwise show only when the plugin's container starts. */
int given_check(const struct settings *settings, struct err *e);

/* For an option that `nssup COMMAND` has no use for. Fails only if the command line gave it: a file
 * or an environment may serve other commands too. */
int given_refuse(const struct settings *settings, const char *option, const char *command,
		 struct err *e);

/* Whether an option's name is one of `names`, which have spaces between. */
bool given_is_among(const char *name, const char *names);
