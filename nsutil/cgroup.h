/* cgroup.h: takes a process out of the cgroups of whoever started it. */
#pragma once

#include "nsutil/err.h"

/* Moves the caller to the top of every hierarchy under /sys/fs/cgroup, of either version. After a
 * failure it has left those that it could. */
int cgroup_leave(struct err *e);
