#include "supervisor/volume/reply.h"

#include <string.h>

#include "nsutil/path.h"
#include "nsutil/secret.h"
#include "proto/csi.h"
#include "supervisor/volume/request/entries.h"
#include "supervisor/volume/request/redact.h"

bool reply_is_uncertain(const struct grpc_reply *reply)
{
	return !reply->from_peer || reply->code == GRPC_CANCELLED ||
	       reply->code == GRPC_DEADLINE_EXCEEDED || reply->code == GRPC_UNAVAILABLE ||
	       reply->code == GRPC_RESOURCE_EXHAUSTED || reply->code == GRPC_ABORTED;
}

bool reply_is_rejection(const struct grpc_reply *reply)
{
	if (!reply->from_peer)
		return !reply->reached_peer;
	return !reply_is_uncertain(reply) && reply->code != GRPC_OK &&
	       reply->code != GRPC_UNKNOWN && reply->code != GRPC_INTERNAL &&
	       reply->code != GRPC_DATA_LOSS;
}

static char *redacted_text(const struct op *op)
{
	struct redaction text = { op->call.reply->text, strdup(op->call.reply->text) };
	struct wire_span sent = wire_buffer_span(&op->call.message);

	if (!text.masked)
		return NULL;
	redact_volume(text, op->volume);
	redact_map(text, op->secrets, ENTRIES_FIELD);
	redact_map(text, wire_buffer_span(&op->node->secrets), ENTRIES_FIELD);
	for (enum level level = 0; level < LEVEL_COUNT; level++)
		if (strcmp(op->call.method, request_layouts[level].setup_method) == 0)
			redact_request(text, level, sent);
	if (strcmp(op->call.method, CSI_NODE_EXPAND_VOLUME) == 0)
		redact_expand(text, sent);
	return text.masked;
}

int reply_check(struct op *op)
{
	const struct grpc_reply *reply = op->call.reply;
	const char *method = path_last_name(op->call.method);

	if (reply->code == GRPC_OK)
		return STEP_NEXT;

	AUTO_SECRET char *text = redacted_text(op);
	if (reply->from_peer)
		err_fill(&op->err, reply_is_uncertain(reply) ? ERR_PENDING : ERR_STATE, 0,
			 "the plugin answered %s with %s: %s", method, grpc_code_name(reply->code),
			 text ? text : "");
	else if (reply->code == GRPC_DEADLINE_EXCEEDED)
		err_fill(&op->err, ERR_PENDING, 0,
			 "%s was cancelled after --call-timeout, and its outcome is uncertain",
			 method);
	else
		err_fill(&op->err, ERR_PLUGIN_DOWN, 0, "%s got no answer: %s", method,
			 text ? text : "");
	return -1;
}

void reply_keep_for_caller(struct op *op, bool relay_failure)
{
	struct grpc_reply *reply = op->call.reply;

	op->caller.delivered = true;
	op->caller.relay = relay_failure && reply->code != GRPC_OK && reply->from_peer;
	grpc_reply_free(op->caller.answer);
	op->caller.answer = reply;
	op->call.reply = NULL;
}
