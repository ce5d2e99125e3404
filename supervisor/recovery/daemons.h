/* daemons.h: notices that a volume's FUSE daemon has ended, and has that volume probed.
 *
 * A close of /dev/fuse and the exit of an orphan both say that some daemon may have. The kernel's
 * list of connections then says which, so no other volume is probed and a hung one delays nothing.
 * A volume is also probed when one of its keepers has something to report.
 */
#pragma once

#include "supervisor/volume/node.h"
#include "supervisor/worker/children.h"

struct daemon_watch;

/* NULL if memory has run out. */
struct daemon_watch *daemon_watch_new(struct node *node, struct children *children);
/* Takes NULL. */
void daemon_watch_free(struct daemon_watch *watch);

/* When a volume has become known, and after each operation on it. The first FUSE mount makes the
 * watch open its descriptors. */
void daemon_watch_consider(struct daemon_watch *watch, struct volume *volume);
