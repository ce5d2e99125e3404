/* workloads.h: after a heal on the node, sees to what still holds the dead mount: containers, and
 * kubelet's binds of sub-paths. */
#pragma once

#include "supervisor/volume/op.h"

/* Finds them, with `repair` gives containers the live mount, and leaves the rest in
 * volume->stranded. With `again` it also looks for those that an earlier heal left. */
int workloads_search(struct op *op, bool repair, bool again);

/* For the end of any operation: has a search made soon, if one is outstanding. */
void workloads_consider(struct node *node, struct volume *volume);

/* Fails if the kernel cannot do what the mode asks for. */
int workloads_check(enum heal_mode mode, struct err *e);
