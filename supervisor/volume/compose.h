/* compose.h: the request that goes out for a path, and what the path keeps of it.
 * Failures fill op->err. */
#pragma once

#include "supervisor/volume/op.h"

/* Whether the caller's own request is the setup, or the teardown, of this path. */
bool is_requested(const struct op *op, const struct volume_path *vpath, bool is_setup);

/* Each sets op->call.message: to the caller's own request if it is for this, else to one made from
 * the path's record. */
int compose_setup(struct op *op, const struct volume_path *vpath);
void compose_teardown(struct op *op, const struct volume_path *vpath);

/* Records op->call.message without its secrets, and keeps the whole in memory if it has any. */
int remember_request(struct op *op, struct volume_path *vpath);

/* Whether there is what it takes to send the path's request again. */
bool vpath_has_secrets(const struct node *node, const struct volume_path *vpath,
		       struct wire_span offered);
