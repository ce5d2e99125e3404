/* table_watch.h: has the mount table read when a mount at, above or beneath a volume's path may
 * have changed.
 *
 * Where the kernel does not tell which mount has changed, every change counts. So reads are spaced
 * by what they cost, and in the long run take less than 1% of a processor. */
#pragma once

#include "supervisor/volume/node.h"

struct table_watch;

struct table_watch_user {
	int64_t (*delay_ms)(void *arg); /* from a change to the read, at least */
	table_fn *done;                 /* a read that has failed is repeated */
	void *arg;
};

struct table_watch *table_watch_new(struct node *node, struct table_watch_user user, struct err *e);
/* Takes NULL. */
void table_watch_free(struct table_watch *watch);

/* As if a mount had changed. */
void table_watch_schedule(struct table_watch *watch);
/* Asks for a read that begins after now, whatever it costs. */
void table_watch_read_now(struct table_watch *watch);
/* If the user's delay has passed since a change, waits no longer for the sake of the cost. Returns
 * whether a read is under way. */
bool table_watch_catch_up(struct table_watch *watch);
