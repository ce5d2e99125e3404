/* package.h: the targets of `nssup package`, each a row of the table in cli/package.c.
 *
 * A target gets the operands that follow its name. The command also takes every option of `run`,
 * for the target to pass on to the supervisor that it packages. */
#pragma once

#include "supervisor/config/command_line.h"

command_fn package_docker;
command_fn package_kubernetes;
command_fn package_wrap; /* for package_kubernetes(), with --wrap or --patch */
command_fn package_nomad;
command_fn package_oci;
command_fn package_swarm;
