/* drive.h: the shell around the volume machine. It looks, asks the machine, takes the step, and
 * looks again, until the chain is at its goal or a step fails. Calls and recovery both go this way.
 *
 * Each function takes control of the operation, and goes on at `arrived` with op->failed telling
 * how it went. */
#pragma once

#include "supervisor/volume/op.h"

#define MOUNTS_KEEP_CHANGING "its mounts keep changing; find what else mounts or unmounts there"

/* `staging` and `target` may each be NULL. A managed volume's attachment is part of the chain,
 * unless the chain is a target alone on its way down. */
void drive_to(struct op *op, struct volume_path *staging, struct volume_path *target,
	      enum volume_state goal, op_fn *arrived);

/* Drives a staging path down, after settling those of its targets that are not live. */
void drive_unstage(struct op *op, struct volume_path *staging, op_fn *arrived);

/* For the steps themselves: takes the next one. */
void drive(struct op *op);
/* Whether the step in hand carries the caller's own request. */
bool drive_has_request(const struct op *op, bool is_setup);
