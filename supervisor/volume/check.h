/* check.h: compares what the plugin has mounted with what was asked for.
 *
 * What is only suspicious becomes a warning of the path, and fails nothing. A warning goes to the
 * log once, and stays in the path's record until it no longer holds. */
#pragma once

#include "supervisor/volume/op.h"

/* The stage or publish request that the path's mount is to satisfy. Empty if it was adopted. */
struct wire_span check_request_of(const struct op *op, const struct volume_path *vpath);

/* Whether that request has another volume_context than the one that the path has recorded. */
bool check_context_has_changed(const struct op *op, const struct volume_path *vpath);

/* These take an inspected path. `fresh` if the plugin has just made its mount. */
void check_context(const struct op *op, struct volume_path *vpath, bool fresh);
void check_filesystem(const struct op *op, struct volume_path *target);
void check_writable(const struct op *op, struct volume_path *target, struct traits traits);

PRINTF_LIKE(3, 4)
void check_warn(struct volume_path *vpath, enum path_warning kind, const char *fmt, ...);

/* A likely cause and remedy for the failure in op->call.reply, or NULL. */
const char *check_explain_failure(const struct op *op);
