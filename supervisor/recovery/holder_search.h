/* holder_search.h: lets operations share searches through all mount namespaces (holders.h).
 *
 * A search costs time for every mount of every container, and a plugin's volumes tend to die
 * together. So one runs at a time, and the next serves all who have asked meanwhile. */
#pragma once

#include "supervisor/volume/op.h"

struct holder_search {
	struct op *op;
	struct device_filter devices;

	/* Private. */
	LIST_ENTRY(holder_search) entry;
	enum {
		SEARCH_IDLE,
		SEARCH_WAITING,
		SEARCH_RUNNING
	} stage;
	struct held_mounts *found;
};

/* Starts something that takes time, as op.h has it. The search must stay where it is. */
int holder_search_start(struct holder_search *search);
/* If it has failed, op->err says why. */
bool holder_search_succeeded(const struct holder_search *search);
/* The first with NULL, and NULL after the last. They include those of other devices. */
const struct held_mount *holder_search_next(const struct holder_search *search,
					    const struct held_mount *previous);
/* At any stage. Takes a zeroed one. */
void holder_search_end(struct holder_search *search);
