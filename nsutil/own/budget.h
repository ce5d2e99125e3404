/* budget.h: how many threads and descriptors a walk may use. Internal to the engine. */
#pragma once

#include "nsutil/err.h"

enum {
	OWN_MAX_LEVELS = 12
};

struct own_budget {
	unsigned threads;
	unsigned levels; /* of directories that each thread keeps open */
};

/* Fits `threads`, or a good number if that is 0, to the descriptors that are free now. */
int own_budget_plan(int root_fd, unsigned threads, struct own_budget *budget, struct err *e);
