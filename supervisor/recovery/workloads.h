/* workloads.h: after a heal on the node, sees to the containers that still hold the dead mount. */
#pragma once

#include "supervisor/volume/op.h"

/* Finds them, with `repair` gives them the live mount, and leaves the rest in volume->stranded.
 * With `again` it also looks for those that an earlier heal left. */
int workloads_search(struct op *op, bool repair, bool again);

/* Fails if the kernel cannot do what the mode asks for. */
int workloads_check(enum heal_mode mode, struct err *e);
