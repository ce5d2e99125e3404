/* keep.h: keeps the secrets of paths and of managed volumes: in memory, as a digest for the
 * checkpoint, and in --secret-store. Failures of an operation fill op->err. */
#pragma once

#include "supervisor/volume/op.h"

/* For a node whose checkpoint has been loaded: takes the stored secrets back, and removes those
 * that no record has a use for. With `only_read` the store stays as it is. */
int secrets_open(struct node *node, bool only_read, struct err *e);

/* Takes those of a stage or publish request for the path's own. The path's record must have that
 * request's traits. A scratch mount's become its target's. */
int secrets_keep(struct op *op, struct volume_path *vpath, struct wire_span request);
int secrets_keep_managed(struct op *op, struct wire_span entries);
