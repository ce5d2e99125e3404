/* confine.h: puts a process under a profile, in two steps.
 *
 *	profile = profile_load(name, e);              once, in the supervisor
 *	confinement = confine_prepare(profile, false, e);
 *	...
 *	if (confine_apply(confinement, fd, e) < 0)    in each child, last before exec
 *		report e and _exit();
 *
 * Descriptors are the caller's business: see fd_close_others(). */
#pragma once

#include "nsutil/err.h"
#include "policy/profile.h"

struct confinement;

/* Whether a plugin could be started under it, on either architecture. Looks at no machine. */
int confine_check(const struct profile *profile, struct err *e);

/* Compiles the filter and works out the capability sets from those that this process holds; it
 * logs any that the profile grants and the process lacks. Changes nothing, and borrows
 * `profile`. With `learning`, nearly every call goes to the listener. Returns NULL on failure,
 * which includes a brokered profile for which the kernel or this process lacks something. */
struct confinement *confine_prepare(const struct profile *profile, bool learning, struct err *e);

/* Sets no_new_privs, drops capabilities and loads the filter, for the calling thread and for good.
 * If the filter has a listener, that is sent over `socket` (with one byte), and somebody must
 * answer it from then on.  After a failure the process is half confined and must not exec. */
int confine_apply(const struct confinement *confinement, int socket, struct err *e);

/* Accepts NULL. */
void confine_free(struct confinement *confinement);
