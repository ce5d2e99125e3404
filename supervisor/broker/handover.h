/* handover.h: the socket that a container's `linux.seccomp.listenerPath` names.
 *
 * The runtime connects for each process that it starts in the container, and sends the listener of
 * the filter that it has loaded. The socket is in the state directory, which only root can enter.
 */
#pragma once

#include <limits.h>

#include "supervisor/broker/broker.h"

struct handover;

/* The socket's absolute path. The directory need not exist. */
int handover_path(char out[PATH_MAX], const char *state_dir, struct err *e);

/* Borrows `broker`. The caller holds the lock of `state_dir`. */
struct handover *handover_new(struct event_base *base, struct broker *broker, const char *state_dir,
			      struct err *e);
/* Removes the socket. Takes NULL. */
void handover_free(struct handover *handover);
