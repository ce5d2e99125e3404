/* children.h: the one reaper.
 *
 * The process becomes a subreaper, and every child and orphan is waited for here, from the loop.
 * So a pid that is watched before control returns to the loop cannot be missed, and is not
 * recycled until its callback runs. A child inherits blocked signals: see signals_reset(). */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <sys/queue.h>
#include <sys/types.h>

#include "nsutil/err.h"

struct children;

/* `status` is as from waitpid(). The callback may add any watch, and remove or free its own. */
typedef void child_exit_fn(void *arg, pid_t pid, int status);

/* Lives in its owner, zeroed at first. The fields are private. */
struct child_watch {
	LIST_ENTRY(child_watch) entry;
	pid_t pid;
	child_exit_fn *exited;
	void *arg;
	bool active;
};

struct children *children_new(struct event_base *base, struct err *e);
/* Signals nobody and waits for nobody. */
void children_free(struct children *children);

/* Calls `exited` once, when child `pid` has been reaped. The watch has ended by then. */
void children_watch(struct children *children, struct child_watch *watch, pid_t pid,
		    child_exit_fn *exited, void *arg);
/* Calls `exited` for every reaped process that nobody watches, such as a plugin's daemon. */
void children_watch_orphans(struct children *children, struct child_watch *watch,
			    child_exit_fn *exited, void *arg);
/* Ends a watch of either kind. Harmless on one that has ended or never began. */
void children_unwatch(struct child_watch *watch);
