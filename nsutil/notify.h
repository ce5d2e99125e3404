/* notify.h: the readiness protocol of systemd's Type=notify. See sd_notify(3). */
#pragma once

#include "nsutil/err.h"

/* Tells $NOTIFY_SOCKET that the service has started. Does nothing if that is unset. Never blocks
 * for more than a few seconds. */
int notify_ready(struct err *e);
