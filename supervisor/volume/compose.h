/* compose.h: the request that goes out for op->path, and what the path keeps of it.
 * Failures fill op->err. */
#pragma once

#include "supervisor/volume/op.h"

/* Each sets op->outgoing: to the caller's own request if it is for this step, else to one made from
 * the path's record. */
int compose_setup(struct op *op);
void compose_teardown(struct op *op);

/* Records op->outgoing without its secrets. */
int remember_request(struct op *op);
/* Keeps op->outgoing in memory, if it has secrets. */
int remember_secrets(struct op *op);

/* Whether there is what it takes to send the path's request again. */
bool vpath_has_secrets(const struct node *node, const struct volume_path *vpath,
		       struct wire_span offered);
