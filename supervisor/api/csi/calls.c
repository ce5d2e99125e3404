#include "supervisor/api/csi/calls.h"

#include <string.h>

#include "proto/csi.h"
#include "proto/fields.h"
#include "supervisor/api/csi/quirks.h"

static const struct call_kind kinds[] = {
	{ CSI_NODE_STAGE_VOLUME, handle_volume_call, LEVEL_STAGE, true, .sequence = &stage_call },
	{ CSI_NODE_UNSTAGE_VOLUME, handle_volume_call, LEVEL_STAGE, .sequence = &unstage_call },
	{ CSI_NODE_PUBLISH_VOLUME, handle_volume_call, LEVEL_PUBLISH, true,
	  .sequence = &publish_call },
	{ CSI_NODE_UNPUBLISH_VOLUME, handle_volume_call, LEVEL_PUBLISH,
	  .sequence = &unpublish_call },
	{ CSI_NODE_EXPAND_VOLUME, handle_volume_call, .level = LEVEL_ATTACH },
	{ CSI_NODE_GET_CAPABILITIES, handle_node_capabilities, .maps = { 0 } },
	{ CSI_NODE_GET_VOLUME_STATS, handle_volume_stats, .maps = { 0 } },
	{ CSI_NODE_GET_VOLUME_HEALTH, handle_volume_health, .maps = { 0 } },
	{ CSI_CREATE_VOLUME, handle_create_volume, .maps = { CREATE_PARAMETERS },
	  .capability = CREATE_CAPABILITIES },
	{ CSI_CONTROLLER_PUBLISH_VOLUME, handle_without_keys, .maps = { ATTACH_CONTEXT },
	  .capability = ATTACH_CAPABILITY },
	{ "/csi.v1.Controller/ValidateVolumeCapabilities", handle_without_keys,
	  .maps = { VALIDATE_CONTEXT, VALIDATE_PARAMETERS } },
	{ "/csi.v1.Controller/GetCapacity", handle_without_keys,
	  .maps = { GET_CAPACITY_PARAMETERS } },
};

struct calls {
	struct call_route routes[ARRAY_SIZE(kinds)];
	struct route probe;
	struct node_listener passes;
};

const struct volume_path *find_named_path(const struct node *node, struct wire_span id,
					  struct wire_span given)
{
	char path[PATH_MAX];
	struct err e;

	if (roots_match(&node->roots, LEVEL_PUBLISH, given, path, &e) < 0 &&
	    roots_match(&node->roots, LEVEL_STAGE, given, path, &e) < 0)
		return NULL;

	const struct volume_path *vpath = vpath_find(&node->volumes, path);
	if (!vpath || !vpath->state.wanted || !wire_span_is(id, vpath->volume->id))
		return NULL;
	return vpath;
}

static void read_request(struct grpc_call *call, void *arg)
{
	struct call_route *route = arg;

	grpc_call_read(call, route->kind->handle, route);
}

/* A volume's recovery comes before the calls that waited for the plugin. */
static bool awaits_recovery(void *arg)
{
	const struct call_route *route = arg;

	return route->node->recoveries_unqueued > 0 && (route->kind->handle == handle_volume_call ||
							route->kind->handle == handle_volume_stats);
}

static void on_pass_begun(void *router, struct volume *volume)
{
	(void)volume;
	router_resume(router);
}

struct calls *calls_new(struct node *node, struct recovery *recovery, struct router *router)
{
	struct calls *calls = malloc(sizeof *calls);

	for (size_t i = 0; calls && i < ARRAY_SIZE(kinds); i++) {
		struct call_route *route = &calls->routes[i];

		*route = (struct call_route){
			.route = { .method = kinds[i].method,
				   .handle = read_request,
				   .must_wait = awaits_recovery,
				   .arg = route },
			.node = node,
			.recovery = recovery,
			.kind = &kinds[i],
		};
		router_add(router, &route->route);
	}
	if (!calls)
		return NULL;
	quirks_route_probe(&calls->probe, node, router);
	calls->passes = (struct node_listener){ NODE_PASS_BEGUN, on_pass_begun, .arg = router };
	node_listen(node, &calls->passes);
	return calls;
}
