/* helpers.h: how the programs that plugins run fail for want of a capability. The kernel tells
 * nobody of that, but plugins quote their helpers in their errors. Pure. */
#pragma once

#include <stdint.h>

enum {
	HELPER_HINT_SIZE = 256
};

/* If `error` shows a helper failing as it does without capabilities that `held` lacks, names them
 * and the remedy in `hint`, and returns that. Else returns NULL. */
const char *helpers_explain(char hint[HELPER_HINT_SIZE], const char *error, uint64_t held);
