/* capabilities.h: limits all five capability sets of a process that is about to exec.
 *
 * Root gets its permitted set from the bounding set at each exec, so its inheritable and ambient
 * sets are emptied: nothing then passes to a helper that runs as another user. Any other user
 * keeps capabilities across exec only through the ambient set, so there those two sets hold what
 * is kept. Both functions count on no_new_privs being set before the exec. */
#pragma once

#include <stdint.h>
#include <sys/capability.h>

#include "nsutil/err.h"

DEFINE_CLEANUP(cap_t, cap_free)
#define AUTO_CAP __attribute__((cleanup(cap_free_indirect)))

/* Sets are masks with one bit for each capability. */
struct capability_plan {
	uint64_t keep;    /* permitted and effective */
	uint64_t inherit; /* inheritable and ambient */
	uint64_t unbound; /* to leave the bounding set */
};

/* Plans to keep those of `granted` that this process holds, and logs what falls short. */
int capabilities_plan(uint64_t granted, struct capability_plan *plan, struct err *e);

/* This process's permitted set. */
int capabilities_held(uint64_t *permitted, struct err *e);

/* For the calling thread. */
int capabilities_apply(const struct capability_plan *plan, struct err *e);
