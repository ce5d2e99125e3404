/* read_only.h: makes a target read-only for the host too, under a preset whose orchestrator does
 * not.
 *
 * It is done before the target is recorded as up, so one that is up has been sealed. */
#pragma once

#include "supervisor/volume/op.h"

/* For a path that has been looked at, and is about to be recorded as up with these traits. Goes on
 * at `next`, at once if there is nothing to do, or else at op_fail(). */
void make_target_read_only(struct op *op, struct volume_path *vpath, const struct traits *traits,
			   op_fn *next);
