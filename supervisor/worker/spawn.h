/* spawn.h: starts a worker process.
 *
 * It is a fresh run of this program and not a fork, so it holds none of the supervisor's secrets.
 */
#pragma once

#include <sys/types.h>

#include "nsutil/mntns.h"

/* Returns the supervisor's end of the worker's socket. */
int worker_spawn(const struct mntns *ns, pid_t *pid, struct err *e);
