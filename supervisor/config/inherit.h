/* inherit.h: the settings that come from the environment and from the --config file.
 *
 * Both may be shared by several commands: options that this one does not take are passed over. */
#pragma once

#include "nsutil/yaml.h"
#include "supervisor/config/settings.h"

/* Reads NSSUP_* variables, then the file, then CSI_ENDPOINT. Call it after the command line is
 * parsed: a value that a stronger source overrides is not even checked. */
int settings_inherit(struct settings *settings, struct err *e);

/* Takes options from a map, as from the file. */
int settings_inherit_map(struct settings *settings, const struct yaml_node *root, struct err *e);

/* Logs the NSSUP_* variables that look meant for an option, yet have no effect. */
void settings_warn_of_variables(const struct settings *settings);
