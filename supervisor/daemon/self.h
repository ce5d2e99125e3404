/* self.h: what a long-lived nssup changes about its own process. */
#pragma once

#include <sys/resource.h>

#include "nsutil/err.h"

/* Forbids core dumps and tracing, since secrets pass through memory. Ignores SIGPIPE and SIGXFSZ,
 * and raises the limit on descriptors; the old limit, which the plugin should get, is left in
 * *open_files. */
int self_prepare(struct rlimit *open_files, struct err *e);
