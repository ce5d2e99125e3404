/* deep.h: walks a subtree of any depth with three descriptors. Internal to the engine.
 *
 * It closes a directory on the way down and comes back through "..", which it uses only if that
 * is the very directory it left. Slower than walk.h, which calls it when out of descriptors. */
#pragma once

#include "nsutil/own/visit.h"

/* Each level takes 16 bytes. A directory below the last one is a failure. */
enum {
	OWN_MAX_DEPTH = 1000000
};

/* Fixes the directory `fd` and all below it, and closes it. */
void own_walk_deep(struct own_visitor *visitor, int fd);
