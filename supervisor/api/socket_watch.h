/* socket_watch.h: hears when a socket of nssup's may have been removed from its directory.
 *
 * Registrars and cleaners of stale files have deleted the sockets of running plugins. */
#pragma once

#include <event2/event.h>

#include "nsutil/err.h"

struct socket_watch;

/* Calls `changed` after an entry of `dir`, or `dir` itself, has been removed or renamed. It fails
 * when the node's inotify instances have run out, as they do. */
struct socket_watch *socket_watch_new(struct event_base *base, const char *dir,
				      void (*changed)(void *arg), void *arg, struct err *e);
/* Accepts NULL. */
void socket_watch_free(struct socket_watch *watch);
