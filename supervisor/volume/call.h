/* call.h: an operation's calls to the plugin, and what their replies mean.
 *
 * A call keeps its volume only while it is quick. A slow one parks its operation, so that one call
 * that hangs holds up no other path. Its own paths stay busy until it is answered. A plugin that
 * locks the whole volume answers ABORTED to the calls that overlap it; those are repeated
 * afterwards. */
#pragma once

#include "supervisor/plugin/helpers.h"
#include "supervisor/volume/op.h"

/* Sends op->call.message, within --call-timeout. `vpath` is what the call is for, or NULL.
 * Afterwards no observation is current, and any path that no frame has pinned may have gone. */
int call_plugin(struct op *op, const char *method, const struct grpc_metadata *metadata,
		struct volume_path *vpath);
/* The same, but it keeps the volume however long it takes. */
int call_controller(struct op *op, const char *method);

/* Whether another operation's call is at work on the path. To wait for that, park. Takes NULL. */
bool vpath_is_busy(const struct op *op, const struct volume_path *vpath);

struct pending_call {
	const char *method;          /* its last name */
	const char *path;            /* may be NULL */
	const struct helper *helper; /* that the plugin waits for; may be NULL */
	int64_t seconds;
	bool hung;
};

/* Tells of each of the volume's calls that has turned out to be slow. */
void calls_list(const struct volume *volume,
		void (*tell)(void *arg, const struct pending_call *call), void *arg);
/* Cancels them, for an operator who will wait no longer. */
void calls_abort(const struct volume *volume);

/* Whether the plugin may still be at work on the call, or never heard of it. */
bool reply_is_uncertain(const struct grpc_reply *reply);
/* Whether the plugin has certainly done nothing. */
bool reply_is_rejection(const struct grpc_reply *reply);

/* A step that fails unless the reply is OK. The error holds no secret or mount flag. */
int reply_check(struct op *op);
/* Keeps it as the answer to the caller's own request. */
void reply_keep_for_caller(struct op *op, bool relay_failure);
