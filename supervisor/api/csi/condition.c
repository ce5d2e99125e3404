/* Tells the orchestrator of a volume's health: by the VolumeCondition in NodeGetVolumeStats up to
 * CSI 1.12, and by NodeGetVolumeHealth from 1.13. A mount that nssup knows to be at fault is
 * answered for here, since the plugin would hang on it, fail, or report the node's own disk. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "proto/csi.h"
#include "proto/fields.h"
#include "supervisor/api/csi/calls.h"
#include "supervisor/state/health.h"

enum {
	MESSAGE_SIZE = 1024 /* Kubernetes takes no more */
};

static bool is_fault(struct diagnosis found)
{
	return found.health > HEALTH_UNKNOWN;
}

static char *describe(char text[MESSAGE_SIZE], struct diagnosis found)
{
	if (found.health == HEALTH_OK)
		snprintf(text, MESSAGE_SIZE, "nssup finds the mount ok");
	else
		snprintf(text, MESSAGE_SIZE, "nssup finds the mount %s (it %s); %s",
			 health_name(found.health), found.description, found.remedy);
	return text;
}

static void respond(struct grpc_call *call, const struct wire_buffer *answer)
{
	if (answer->failed)
		grpc_call_fail(call, GRPC_UNAVAILABLE, "out of memory");
	else
		grpc_call_respond(call, wire_buffer_span(answer));
}

static void put_stats(struct wire_buffer *out, struct diagnosis found)
{
	Csi__V1__NodeGetVolumeStatsResponse response =
		CSI__V1__NODE_GET_VOLUME_STATS_RESPONSE__INIT;
	Csi__V1__VolumeCondition condition = CSI__V1__VOLUME_CONDITION__INIT;
	Csi__V1__VolumeUsage nothing = CSI__V1__VOLUME_USAGE__INIT;
	char text[MESSAGE_SIZE];

	condition.abnormal = is_fault(found);
	condition.message = describe(text, found);
	response.volume_condition = &condition;
	/* Without any usage most kubelets drop the whole answer, as "usage is nil". */
	nothing.unit = CSI__V1__VOLUME_USAGE__UNIT__BYTES;
	response.usage = (Csi__V1__VolumeUsage *[]){ &nothing };
	response.n_usage = is_fault(found);
	wire_append_message(out, &response.base);
}

void handle_volume_stats(struct grpc_call *call, struct wire_span message, void *arg)
{
	struct node *node = ((struct call_route *)arg)->node;
	const struct volume_path *vpath = find_named_path(node, wire_find(message, REQUEST_ID),
							  wire_find(message, STATS_PATH));
	struct diagnosis found = vpath ? health_last_observed(vpath)
				       : (struct diagnosis){ HEALTH_UNKNOWN, "not_recorded",
							     "is not one that nssup knows",
							     "it is adopted at its next publish" };
	AUTO_WIRE struct wire_buffer stats = { 0 };

	put_stats(&stats, found);
	if (is_fault(found))
		respond(call, &stats);
	else if (node->settings->volume_condition && !link_facts(node->link)->condition)
		pass_message(node, call, message, &stats);
	else
		grpc_call_relay(call, link_channel(node->link));
}

/* The target decides, since a workload is served by it whatever has become of the staging mount.
 * A request with no path is about them all. False if nssup knows none. */
static bool find_health(const struct node *node, struct wire_span message, struct diagnosis *found)
{
	struct wire_span id = wire_find(message, REQUEST_ID);
	struct wire_span target = wire_find(message, HEALTH_TARGET_PATH);
	struct wire_span staging = wire_find(message, HEALTH_STAGING_PATH);
	const struct volume_path *vpath;

	if (target.size > 0 || staging.size > 0) {
		vpath = find_named_path(node, id, target) ?: find_named_path(node, id, staging);
		if (vpath)
			*found = health_last_observed(vpath);
		return vpath;
	}

	AUTO_FREE char *name = id.size ? strndup((const char *)id.data, id.size) : NULL;
	const struct volume *volume = name ? volume_by_id(&node->volumes, name) : NULL;
	if (!volume || strlen(name) != id.size)
		return false;
	TAILQ_FOREACH(vpath, &volume->paths, entry)
		if (vpath->state.wanted && vpath->kind != VPATH_SCRATCH &&
		    health_last_observed(vpath).health > found->health)
			*found = health_last_observed(vpath);
	return true;
}

/* "daemon_died" gives "DaemonDied". */
static char *to_camel_case(char *out, size_t size, const char *word)
{
	size_t length = 0;

	for (const char *c = word; *c && length + 1 < size; c++)
		if (*c != '_')
			out[length++] = (char)(c == word || c[-1] == '_' ? toupper(*c) : *c);
	out[length] = '\0';
	return out;
}

static void respond_with_health(struct grpc_call *call, struct wire_span id, struct diagnosis found)
{
	Csi__V1__NodeGetVolumeHealthResponse response =
		CSI__V1__NODE_GET_VOLUME_HEALTH_RESPONSE__INIT;
	Csi__V1__VolumeHealth health = CSI__V1__VOLUME_HEALTH__INIT;
	Csi__V1__VolumeHealth__VolumeHealthEntry entry =
		CSI__V1__VOLUME_HEALTH__VOLUME_HEALTH_ENTRY__INIT;
	AUTO_WIRE struct wire_buffer answer = { 0 };
	char text[MESSAGE_SIZE], reason[64];

	if (is_fault(found)) {
		entry.status = strcmp(found.cause, "read_only") == 0
				       ? CSI__V1__VOLUME_HEALTH_ERROR_TYPE__DEGRADED
				       : CSI__V1__VOLUME_HEALTH_ERROR_TYPE__INACCESSIBLE;
		entry.reason = to_camel_case(reason, sizeof reason, found.cause);
		entry.message = describe(text, found);
	}
	health.volume_id = csi_span_bytes(id);
	health.health_statuses = (Csi__V1__VolumeHealth__VolumeHealthEntry *[]){ &entry };
	health.n_health_statuses = is_fault(found);
	response.volume_health = &health;
	wire_append_message(&answer, &response.base);
	respond(call, &answer);
}

void handle_volume_health(struct grpc_call *call, struct wire_span message, void *arg)
{
	struct node *node = ((struct call_route *)arg)->node;
	struct wire_span id = wire_find(message, REQUEST_ID);
	struct diagnosis found = { .health = HEALTH_OK };
	bool known = find_health(node, message, &found);
	char text[MESSAGE_SIZE];

	if (link_facts(node->link)->health ? !is_fault(found) : !node->settings->volume_condition)
		grpc_call_relay(call, link_channel(node->link));
	else if (id.size == 0)
		grpc_call_fail(call, GRPC_INVALID_ARGUMENT, "the request has no volume id");
	else if (!known)
		grpc_call_fail(call, GRPC_NOT_FOUND, "nssup knows no such mount of that volume");
	/* An empty answer would tell kubelet that an earlier fault is over. An error does not. */
	else if (found.health == HEALTH_UNKNOWN)
		grpc_call_fail(call, GRPC_UNAVAILABLE, "%s", describe(text, found));
	else
		respond_with_health(call, id, found);
}
