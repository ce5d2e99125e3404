/* confine.h: puts a process under a profile, in two steps.
 *
 *	profile = profile_load(name, e);              once, in the supervisor
 *	confinement = confine_prepare(profile, e);
 *	profile_free(profile);
 *	...
 *	if (confine_apply(confinement, e) < 0)        in each child, last before exec
 *		report e and _exit();
 *
 * Descriptors are the caller's business: see fd_close_others(). */
#pragma once

#include "nsutil/err.h"
#include "policy/profile.h"

struct confinement;

/* Compiles the filter and works out the capability sets from those that this process holds; it
 * logs any that the profile grants and the process lacks. Changes nothing, and keeps no pointer
 * into `profile`. Returns NULL on failure. */
struct confinement *confine_prepare(const struct profile *profile, struct err *e);

/* Sets no_new_privs, drops capabilities and loads the filter, for the calling thread and for good.
 * Never allocates. After a failure the process is half confined and must not exec. */
int confine_apply(const struct confinement *confinement, struct err *e);

/* Accepts NULL. */
void confine_free(struct confinement *confinement);
