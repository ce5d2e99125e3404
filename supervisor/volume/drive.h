/* drive.h: the shell around the volume machine. It inspects, asks the machine, takes the step, and
 * inspects again, until the chain is at its goal or a step fails. Calls and recovery both go this
 * way. */
#pragma once

#include "supervisor/volume/op.h"

#define MOUNTS_KEEP_CHANGING "its mounts keep changing; find what else mounts or unmounts there"

/* `staging` and `target` may each be NULL. A managed volume's attachment is part of the chain,
 * unless a path is on its way down. */
int drive_to(struct op *op, struct volume_path *staging, struct volume_path *target,
	     enum volume_state goal);
/* Drives one path up, and fails where that would take mounting another. */
int drive_up_alone(struct op *op, struct volume_path *vpath);
/* Drives a path down. For a staging path, first those of its targets that are not live. */
int drive_down(struct op *op, struct volume_path *vpath);
