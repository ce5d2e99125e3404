/* tool.h: runs docker, tar and the like, found on PATH, for a command that has no event loop. Their
 * standard error is ours. Command lines end with NULL, and no shell sees them. */
#pragma once

#include "nsutil/err.h"

#define TOOL(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Returns what it printed, without the last line end, for the caller to free; or NULL. */
char *tool_output(const char *const *argv, struct err *e);
int tool_run(const char *const *argv, struct err *e);
/* `first | second`; both must succeed. */
int tool_pipe(const char *const *first, const char *const *second, struct err *e);
