/* record.h: how an operation waits for the checkpoint.
 *
 * A step saves with checkpoint.h, and op.c takes no further step until those records are written.
 * So an effect that must follow a record belongs in a later step. If a required record fails, so
 * does its step, with ERR_PENDING. */
#pragma once

#include "supervisor/volume/op.h"

/* The store's flags for work on a path. Bringing back one that was established is a heal, which
 * like teardown goes on without a record. */
unsigned record_flags(const struct volume_path *vpath);

/* Steps that change a path's state and save it. If the intent cannot be recorded, it is taken back.
 * `begun` is one of the events that begin a setup. */
int record_setup_begun(struct op *op, struct volume_path *vpath, enum state_event begun);
int record_setup_done(struct op *op, struct volume_path *vpath, bool changed);

/* For a teardown that no orchestrator would repeat: fails if any of it is unrecorded. */
int record_check(struct op *op);

/* For op.c. Between steps, record_await() suspends the operation while records are pending, and
 * then sets it failing if one was refused. */
void record_collect(struct op *op, bool on);
void record_await(struct op *op);
void record_abandon(struct op *op);
