/* scratch.h: a target's scratch mount, which is a second publish of its volume to a path of nssup's
 * own. heal.c brings the target back from it. */
#pragma once

#include "supervisor/volume/op.h"

#define SCRATCH_NAME ".nssup-heal"

/* Makes the path's entry if it has none. NULL if another path has its place. */
struct volume_path *scratch_find(struct op *op, const struct volume_path *target);

/* Gives it the target's request, with its own path in it. -1 if memory has run out. */
int scratch_copy_request(struct volume_path *scratch, const struct volume_path *target);

/* A step before an unpublish of op->caller.vpath: finds its scratch mount, if the checkpoint that
 * knew of that has been lost. */
step_fn scratch_adopt;

/* Detaches one that the plugin will not unpublish. */
int scratch_discard(struct op *op, struct volume_path *scratch);
