#include <stdio.h>
#include <string.h>

#include "proto/csi.h"
#include "proto/fields.h"
#include "supervisor/api/csi/calls.h"
#include "supervisor/state/health.h"

static void put_condition(struct wire_buffer *out, bool abnormal, char *text)
{
	Csi__V1__NodeGetVolumeStatsResponse response =
		CSI__V1__NODE_GET_VOLUME_STATS_RESPONSE__INIT;
	Csi__V1__VolumeCondition condition = CSI__V1__VOLUME_CONDITION__INIT;

	condition.abnormal = abnormal;
	condition.message = text;
	response.volume_condition = &condition;
	wire_append_message(out, &response.base);
}

void handle_volume_stats(struct grpc_call *call, struct wire_span message, void *arg)
{
	struct node *node = ((struct call_route *)arg)->node;
	const struct volume_path *vpath = find_named_path(node, wire_find(message, REQUEST_ID),
							  wire_find(message, STATS_PATH));
	enum health health = vpath ? health_last_observed(vpath).health : HEALTH_OK;
	AUTO_WIRE struct wire_buffer condition = { 0 };
	char text[64];

	snprintf(text, sizeof text, "nssup finds the mount %s", health_name(health));
	put_condition(&condition, health > HEALTH_UNKNOWN, text);
	/* The plugin would hang on it, fail, or report the node's own disk. */
	if (health > HEALTH_UNKNOWN && !condition.failed)
		grpc_call_respond(call, wire_buffer_span(&condition));
	else if (node->settings->volume_condition && !link_facts(node->link)->condition)
		pass_message(node, call, message, &condition);
	else
		grpc_call_relay(call, link_channel(node->link));
}
