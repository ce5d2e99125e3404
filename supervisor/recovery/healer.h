/* healer.h: when a dead volume is healed by itself: at once, then with back-off, up to a limit. */
#pragma once

#include "supervisor/recovery/recovery.h"

/* Lives in its owner until the node has been halted. */
struct healer {
	struct node *node;
	struct recovery *recovery;
};

/* After any work on the volume: schedules a heal if that has found or left it dead. */
void healer_consider(struct healer *healer, struct volume *volume);
