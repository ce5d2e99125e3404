/* errands.h: brokered calls on their way through the workers, at most one for each thread.
 *
 * Under a runtime's filter, a signal withdraws a notification, and the call then comes again as a
 * new one. So a result that could not be delivered is kept, for the worker to recognise. */
#pragma once

#include "supervisor/broker/broker.h"
#include "supervisor/broker/listener.h"
#include "supervisor/broker/owned_mounts.h"

struct errands {
	struct owned_mounts *owned_mounts; /* NULL unless the profile is brokered */
	struct pool *pool;
	struct profile_recorder *recorder; /* or NULL */
	struct grants grants;
	LIST_HEAD(, errand) list;
	unsigned count;
};

/* Answers the notification, now or later. */
void errands_add(struct errands *errands, struct listener *listener,
		 const struct seccomp_notif *notification);
/* Before the listener is freed. */
void errands_forget(struct errands *errands, const struct listener *listener);
/* After the pool has been freed. */
void errands_clear(struct errands *errands);
