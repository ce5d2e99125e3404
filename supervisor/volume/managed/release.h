/* release.h: gives a volume up once its containers have gone (containers.h).
 *
 * While a volume is published for containers, a timer asks the kernel now and then whether one has
 * it. The same timer repeats a release that has failed. */
#pragma once

#include "supervisor/volume/node.h"

/* Starts the timers, for a supervisor that serves. */
void release_watch_all(struct node *node);
/* After a Mount, whether or not it has succeeded. */
void release_watch(struct node *node, struct volume *volume);

/* Carries out an Unmount, and calls `done` when it has ended. What fails is logged, and tried
 * again. False, and nothing is called, if there is nothing to wait for. */
bool release_unmount(struct node *node, const char *name, const char *id, void (*done)(void *arg),
		     void *arg);
