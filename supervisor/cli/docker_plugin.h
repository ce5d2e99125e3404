/* docker_plugin.h: finds the files of an installed Docker plugin, from the host. */
#pragma once

#include <limits.h>

#include "nsutil/err.h"

/* Asks the docker program where `inside`, a path in the plugin's propagated mount, lies here. */
int docker_plugin_path(const char *plugin, const char *inside, char path[PATH_MAX], struct err *e);
