/* runtime.h: gets a hook's words to where the runtime's user will see them. */
#pragma once

#include "nsutil/err.h"

/* crun gives its hooks /dev/null, and reports only their exit status. Under it, makes crun's own
 * standard error ours, and adds the error to its JSON log, from which podman and containerd read.
 */
void hook_tell_runtime(const struct err *e);

/* Makes the standard error of that process ours. Returns 0, or -1 with errno set. */
int hook_borrow_stderr(int pid_fd);
