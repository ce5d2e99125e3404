/* seal.h: makes a target read-only for the host too, under a preset whose orchestrator does not.
 *
 * It is done before the target is recorded as up, so one that is up has been sealed. */
#pragma once

#include "supervisor/volume/op.h"

/* For a site that has been looked at, and is about to be recorded as up with these traits. Goes on
 * at `next`, at once if there is nothing to do, or else at op_fail(). */
void seal_target(struct op *op, struct site *site, const struct traits *traits, op_fn *next);
