/* scratch.h: heals a dead target without taking it away from its workloads.
 *
 * The plugin publishes the volume once more, to a scratch target of nssup's own, and that is bound
 * on top of the dead mount (nsutil/mount/overmount.h). The scratch target is a path like any other,
 * and stays until the target that it stands for is unpublished. */
#pragma once

#include "supervisor/volume/op.h"

/* A fresh FUSE target is given a peer group of its own, so that it can be covered by itself. For a
 * path that has just been raised and looked at; goes on at `next` whatever happens. */
void scratch_prepare_target(struct op *op, op_fn *next);

/* Whether op->path, which is dead, can be healed this way. If not it is unmounted and published
 * again, which reaches no running workload. */
bool scratch_can_overmount(const struct op *op);
/* A step like those of steps.h. */
void step_overmount(struct op *op);

/* The known scratch path that stands for `target`, or NULL. */
struct volume_path *scratch_of(const struct volume_path *target);
/* Whether a target that has been looked at shows its anchor, though no heal is under way. */
bool scratch_was_taken_off(const struct volume_path *target);
/* Whether a scratch path has outlived the target that it stands for. */
bool scratch_is_spent(const struct volume_table *volumes, const struct volume_path *vpath);
