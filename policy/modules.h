/* modules.h: the kernel modules that a profile lists, which its plugin cannot load for itself.
 *
 * The kernel is asked for each, and runs the host's own modprobe. So a container needs neither
 * modprobe nor /lib/modules, and the host's compression, signatures and options apply. */
#pragma once

#include "nsutil/err.h"
#include "policy/profile.h"

/* Loads those that are neither loaded nor built in, which takes CAP_SYS_MODULE. Waits for a child
 * process of its own. Returns 0, or -1 with ERR_STATE at the first that is still absent. */
int modules_load(const struct profile *profile, struct err *e);
