#include "supervisor/plugin/facts.h"

#include <string.h>

#include "nsutil/text.h"
#include "proto/csi.h"

#define HAS(types, prefix, name) ((types) >> CSI__V1__##prefix##__TYPE__##name & 1)
#define NODE_HAS(types, name) HAS(types, NODE_SERVICE_CAPABILITY__RPC, name)
#define CONTROLLER_HAS(types, name) HAS(types, CONTROLLER_SERVICE_CAPABILITY__RPC, name)

enum {
	CAPABILITY_DEPTH = 2
};

const char *facts_method(const struct plugin_facts *facts, enum plugin_question question)
{
	switch (question) {
	case ASK_NAME:
		return CSI_GET_PLUGIN_INFO;
	case ASK_NODE:
		return CSI_NODE_GET_CAPABILITIES;
	case ASK_SERVICES:
		return CSI_GET_PLUGIN_CAPABILITIES;
	default:
		return facts->controller_advertised ? CSI_CONTROLLER_GET_CAPABILITIES : NULL;
	}
}

/* The three lists of capabilities have one shape: field 1 of field 1 of field 1 is a type. Sets
 * the bit of each. */
static int collect_types(struct wire_span message, int depth, uint64_t *types)
{
	struct wire_field field;
	int found;

	while ((found = wire_next(&message, &field)) > 0) {
		if (field.number != 1)
			continue;
		if (depth == 0 && field.type == WIRE_VARINT && field.varint < 64)
			*types |= UINT64_C(1) << field.varint;
		if (depth > 0 && field.type == WIRE_BYTES &&
		    collect_types(field.value, depth - 1, types) < 0)
			return -1;
	}
	return found;
}

static int learn_name(struct plugin_facts *facts, struct wire_span answer)
{
	struct err ignored;
	AUTO_CSI Csi__V1__GetPluginInfoResponse *info =
		csi_unpack(&csi__v1__get_plugin_info_response__descriptor, answer, &ignored);

	if (!info)
		return -1;
	text_escape(facts->name, sizeof facts->name, info->name, strlen(info->name));
	text_escape(facts->version, sizeof facts->version, info->vendor_version,
		    strlen(info->vendor_version));
	return 0;
}

int facts_learn(struct plugin_facts *facts, enum plugin_question question,
		const struct wire_span *answer)
{
	struct wire_span message = answer ? *answer : WIRE_SPAN("", 0);
	uint64_t types = 0;

	if ((question == ASK_NAME ? learn_name(facts, message)
				  : collect_types(message, CAPABILITY_DEPTH, &types)) < 0)
		return -1;
	if (question == ASK_NODE) {
		facts->node_service = answer != NULL;
		facts->stage = NODE_HAS(types, STAGE_UNSTAGE_VOLUME);
		facts->stats = NODE_HAS(types, GET_VOLUME_STATS);
		facts->expand = NODE_HAS(types, EXPAND_VOLUME);
		facts->condition = NODE_HAS(types, VOLUME_CONDITION);
		facts->health = NODE_HAS(types, GET_VOLUME_HEALTH);
		facts->mount_group = NODE_HAS(types, VOLUME_MOUNT_GROUP);
	} else if (question == ASK_SERVICES) {
		facts->controller_advertised =
			HAS(types, PLUGIN_CAPABILITY__SERVICE, CONTROLLER_SERVICE);
	} else if (question == ASK_CONTROLLER) {
		facts->controller_service = answer != NULL;
		facts->create = CONTROLLER_HAS(types, CREATE_DELETE_VOLUME);
		facts->attach = CONTROLLER_HAS(types, PUBLISH_UNPUBLISH_VOLUME);
		facts->controller_expand = CONTROLLER_HAS(types, EXPAND_VOLUME);
	}
	facts->known[question] = true;
	return 0;
}

bool facts_probe_is_ready(struct wire_span answer)
{
	struct err ignored;
	AUTO_CSI Csi__V1__ProbeResponse *probe =
		csi_unpack(&csi__v1__probe_response__descriptor, answer, &ignored);

	return probe && (!probe->ready || probe->ready->value);
}

bool facts_probe_succeeded(const struct grpc_reply *reply)
{
	if (reply->code != GRPC_OK)
		return reply->code == GRPC_UNIMPLEMENTED;
	return facts_probe_is_ready(wire_buffer_span(&reply->message));
}
