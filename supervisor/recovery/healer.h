/* healer.h: when a dead volume is healed by itself: at once, then with back-off, up to a limit. */
#pragma once

#include "supervisor/recovery/recovery.h"

struct healer;

/* NULL if memory has run out. */
struct healer *healer_new(struct node *node, struct recovery *recovery);
/* Call it after the node has been halted. Takes NULL. */
void healer_free(struct healer *healer);

/* After any work on the volume: schedules a heal if that has found or left it dead. */
void healer_consider(struct healer *healer, struct volume *volume);
