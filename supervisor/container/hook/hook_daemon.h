/* hook_daemon.h: the process that a hook leaves on the host.
 *
 * It has its own session, and none of the runtime's descriptors. If hook->unsettled, it prepares
 * the container again when its program starts. If hook->supervise, it is the container's
 * supervisor: it leaves the runtime's cgroups, logs to `log` in the state directory, and passes no
 * call on before the container is prepared. If it fails later on, it kills the container. */
#pragma once

#include "supervisor/container/hook/hook.h"

/* Returns when the supervisor listens, or with the error that kept it from that. */
int hook_daemon_start(struct hook *hook, struct err *e);
