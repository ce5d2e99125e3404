/* docker_plugin.h: writes a directory for `docker plugin create`, from a driver's image or files.
 */
#pragma once

#include "supervisor/config/command_line.h"
#include "supervisor/tools/package/docker_plugin_config.h"

/* As a target of package.h. */
int docker_plugin_write(const struct docker_plugin_kind *kind, const struct settings *settings,
			const struct arguments *arguments, struct err *e);
