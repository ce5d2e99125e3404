/* walk.h: visits everything below a directory, in threads. Internal to the engine.
 *
 * Threads share out subdirectories, and batches of one large directory. Each batch is taken in
 * inode order, which is the order on disk. */
#pragma once

#include "nsutil/own/budget.h"
#include "nsutil/own/visit.h"

/* Leaves the root itself as it is. Returns 0 when the job is through or stopped, whatever entries
 * failed; or -1 if it could not start. */
int own_walk(struct own_job *job, int root_fd, const struct own_budget *budget, struct err *e);
