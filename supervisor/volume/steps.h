/* steps.h: the steps that drive.h takes. Each works on op->path, which has been looked at, and goes
 * on at drive() or op_fail(). */
#pragma once

#include "supervisor/volume/op.h"

/* Stage or publish: record the intent, make the directories, call, check, record the result. */
void step_setup(struct op *op);
/* Unstage or unpublish, likewise. */
void step_teardown(struct op *op);

/* The controller's calls for a managed volume; these two have no path. */
void step_attach(struct op *op);
void step_detach(struct op *op);

/* Takes extra layers off, before the plugin sees a call going down. */
void step_unstack(struct op *op);
/* Covers a mount whose FUSE daemon has gone (scratch.h), or else detaches it. */
void step_clear_dead(struct op *op);

/* Runs a job that unmounts on the path's stack `index`, and goes on at `next` with op->result. */
void unmount_stack(struct op *op, struct job *job, unsigned index, op_fn *next);
