/* keeper.h: a target's keeper, from its publish to its unpublish (keeper/client.h).
 *
 * Its id is recorded before it is started. A target that cannot have one is published all the same,
 * with a warning. Whatever a keeper reports is logged and counted once, and stays in the record. */
#pragma once

#include "supervisor/volume/op.h"

/* For an inspected target that no workload has yet. Gives it the keeper that it had, or that of a
 * target with the same mount, or a new one, and inspects it again. */
int keeper_set_up(struct op *op, struct volume_path *target);

/* op_job() for a job with a keeper_task, whose id it fills in. The step after it must call
 * keeper_take_report(), which does nothing unless the job has brought one. */
int keeper_job(struct op *op, struct job *job, struct volume_path *target, const char *below);
void keeper_take_report(struct op *op, struct volume_path *target);

/* Starts the job that ends a pause with what is mounted at `source`. */
int keeper_resume(struct op *op, struct volume_path *target, const char *source);

/* Before the plugin takes the target down: leaves only the plugin's own mount there. */
int keeper_tear_down(struct op *op, struct volume_path *target);
