/* examine.h: runs every check of a host or a container, and never hangs. */
#pragma once

#include "supervisor/config/settings.h"
#include "supervisor/tools/findings.h"

/* A check that fails or hangs is a finding. Fails only if there is nothing to examine. */
int doctor_examine(const struct settings *settings, struct findings *findings, bool *on_host,
		   struct err *e);
