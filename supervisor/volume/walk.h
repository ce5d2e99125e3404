/* walk.h: applies a target's ownership, beside the volume's operations and not as one of them, so
 * that it outlives its call. A volume has one walk at a time. */
#pragma once

#include "supervisor/volume/op.h"

/* Waits until the target's ownership is settled, or has failed. Maps it (map.h), or starts the walk
 * or joins it, and is parked meanwhile. */
int walk_await(struct op *op, const struct volume_path *target);

/* Whether the volume's walk is on `path`, which may be NULL. */
bool walk_is_on(const struct volume *volume, const char *path);
/* NULL unless the walk is on `path`. */
const struct own_counts *walk_progress(const struct volume *volume, const char *path);

/* Stops the walk that the volume has, and waits for its end. */
int walk_stop(struct op *op);
/* Asks the volume's walk, if it has one, to stop. */
void walk_interrupt(struct volume *volume);
/* For closing the node, after the pool has gone. */
void walk_discard(struct volume *volume);
