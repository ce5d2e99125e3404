/* pending.h: brokered calls on their way through the workers, at most one for each thread.
 *
 * Under a runtime's filter, a signal withdraws a notification, and the call then comes again as a
 * new one. So a result that could not be delivered is kept, for the worker to recognise. */
#pragma once

#include "supervisor/broker/broker.h"
#include "supervisor/broker/listener.h"
#include "supervisor/broker/owned_mounts.h"

struct pending_syscalls {
	struct owned_mounts *owned_mounts; /* NULL unless the profile is brokered */
	struct pool *pool;
	struct writer *writer;
	struct profile_recorder *recorder; /* or NULL */
	struct grants grants;
	LIST_HEAD(, pending_syscall) list;
	unsigned count;
};

/* Answers the notification, now or later. */
void pending_add(struct pending_syscalls *pending, struct seccomp_listener *listener,
		 const struct seccomp_notif *notification);
/* Before the listener is freed. */
void pending_forget(struct pending_syscalls *pending, const struct seccomp_listener *listener);
/* After the pool has been freed. */
void pending_clear(struct pending_syscalls *pending);
