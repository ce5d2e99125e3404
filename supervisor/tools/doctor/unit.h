/* unit.h: the systemd unit that repeats at each boot what `doctor --fix` has done. */
#pragma once

#include "supervisor/tools/findings.h"

/* Sets *unit to the text, which the caller frees, or to NULL if nothing was fixed. */
int unit_for_fixes(const struct findings *findings, char **unit, struct err *e);
