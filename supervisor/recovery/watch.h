/* watch.h: notices what happens to mounts between calls, and hands dead ones to the healer.
 *
 * A change of the mount table, the end of a daemon and the removal of a block device are events; a
 * probe at the start and then a periodic one catch the rest. With no volumes it holds no descriptor
 * and sets no timer. */
#pragma once

#include "supervisor/recovery/recovery.h"
#include "supervisor/worker/children.h"

struct mount_watch;

/* NULL if memory has run out. */
struct mount_watch *watch_new(struct node *node, struct recovery *recovery,
			      struct children *children);
/* Call it after the node has been halted. Takes NULL. */
void watch_free(struct mount_watch *watch);
