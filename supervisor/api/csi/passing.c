#include "nsutil/log.h"
#include "nsutil/path.h"
#include "policy/helpers.h"
#include "proto/csi.h"
#include "proto/fields.h"
#include "supervisor/api/csi/calls.h"
#include "supervisor/volume/request/defaults.h"
#include "supervisor/volume/request/keys.h"

/* Appends the plugin's successful answer to `out`, with `addition` in its place. */
typedef int amend_fn(struct wire_buffer *out, struct wire_span answer, void *addition);

struct passed_call {
	const struct node *node;
	struct grpc_call *call;
	struct grpc_invocation *invocation;
	amend_fn *amend;
	struct wire_buffer addition;
};

static void passed_call_free(struct passed_call *passed)
{
	wire_buffer_free(&passed->addition);
	free(passed);
}

static void on_gone(struct grpc_call *call, void *arg)
{
	(void)call;
	struct passed_call *passed = arg;

	grpc_invocation_cancel(passed->invocation);
	passed_call_free(passed);
}

static void on_reply(struct grpc_reply *reply, void *arg)
{
	struct passed_call *passed = arg;
	AUTO_WIRE struct wire_buffer amended = { 0 };
	char hint[HELPER_HINT_SIZE];

	if (helpers_explain(hint, reply->text, passed->node->plugin_capabilities))
		log_warn("%s has failed: %s", path_last_name(grpc_call_method(passed->call)), hint);
	if (reply->code != GRPC_OK || !passed->amend)
		grpc_call_reply(passed->call, reply);
	else if (passed->amend(&amended, wire_buffer_span(&reply->message), &passed->addition) == 0)
		grpc_call_reply_with(passed->call, reply, wire_buffer_span(&amended));
	else
		grpc_call_fail(passed->call, GRPC_UNAVAILABLE,
			       "the plugin's answer cannot be read");
	grpc_reply_free(reply);
	passed_call_free(passed);
}

static void pass(struct node *node, struct grpc_call *call, struct wire_span message,
		 amend_fn *amend, const struct wire_buffer *addition)
{
	struct passed_call *passed = calloc(1, sizeof *passed);

	if (passed &&
	    (!amend || (!addition->failed &&
			wire_buffer_set(&passed->addition, wire_buffer_span(addition)) == 0)))
		passed->invocation = grpc_invoke(link_channel(node->link), grpc_call_method(call),
						 grpc_call_metadata(call), message,
						 grpc_call_remaining_ms(call), on_reply, passed);
	if (!passed || !passed->invocation) {
		if (passed)
			passed_call_free(passed);
		grpc_call_fail(call, GRPC_UNAVAILABLE, "out of memory");
		return;
	}
	passed->node = node;
	passed->call = call;
	passed->amend = amend;
	grpc_call_watch(call, on_gone, passed);
}

/* Appends the request as the plugin is to get it: with the defaults, and without our keys. */
static int edit_for_plugin(struct wire_buffer *out, const struct call_route *route,
			   struct wire_span message, struct mount_defaults *defaults, struct err *e)
{
	const struct call_kind *kind = route->kind;
	AUTO_WIRE struct wire_buffer first = { 0 };
	AUTO_WIRE struct wire_buffer second = { 0 };

	if (defaults_read(defaults, route->node->settings, message,
			  kind->capability ? kind->maps[0] : 0, e) < 0)
		return -1;
	if (wire_drop_entries(&first, message, kind->maps[0], keys_is_ours, NULL) < 0 ||
	    wire_drop_entries(&second, wire_buffer_span(&first), kind->maps[1], keys_is_ours,
			      NULL) < 0 ||
	    wire_rewrite(out, wire_buffer_span(&second),
			 defaults_are_empty(defaults) ? 0 : kind->capability, defaults_fill,
			 defaults) < 0)
		return err_set(e, ERR_INVALID, 0, "the request cannot be decoded");
	return 0;
}

static void refuse(struct grpc_call *call, const struct err *e)
{
	log_warn("refusing %s: %s", path_last_name(grpc_call_method(call)), e->msg);
	grpc_call_fail_err(call, e);
}

void handle_without_keys(struct grpc_call *call, struct wire_span message, void *arg)
{
	struct call_route *route = arg;
	AUTO_WIRE struct wire_buffer edited = { 0 };
	struct mount_defaults defaults;
	struct err e;

	if (edit_for_plugin(&edited, route, message, &defaults, &e) < 0)
		refuse(call, &e);
	else
		pass(route->node, call, wire_buffer_span(&edited), NULL, NULL);
}

static int append_to(struct wire_buffer *out, struct wire_span message, void *addition)
{
	const struct wire_buffer *fields = addition;

	wire_append(out, message.data, message.size);
	wire_append(out, fields->data, fields->size);
	return out->failed ? -1 : 0;
}

static int add_to_context(struct wire_buffer *out, struct wire_span answer, void *entries)
{
	return wire_rewrite(out, answer, CREATED_VOLUME, append_to, entries);
}

/* The orchestrator keeps the volume's context, and sends it to whichever node gets the volume. */
void handle_create_volume(struct grpc_call *call, struct wire_span message, void *arg)
{
	struct call_route *route = arg;
	AUTO_WIRE struct wire_buffer keys = { 0 };
	AUTO_WIRE struct wire_buffer edited = { 0 };
	struct ownership_spec checked = { 0 };
	struct mount_defaults defaults;
	struct err e;

	if (keys_parse(&checked, message, route->kind->maps[0], &e) < 0 ||
	    edit_for_plugin(&edited, route, message, &defaults, &e) < 0) {
		refuse(call, &e);
		return;
	}
	keys_copy(&keys, VOLUME_CONTEXT, message, route->kind->maps[0]);
	defaults_put_key(&keys, VOLUME_CONTEXT, &defaults);
	pass(route->node, call, wire_buffer_span(&edited),
	     keys.size > 0 || keys.failed ? add_to_context : NULL, &keys);
}

static void put_capability(struct wire_buffer *out, Csi__V1__NodeServiceCapability__RPC__Type type)
{
	Csi__V1__NodeGetCapabilitiesResponse response =
		CSI__V1__NODE_GET_CAPABILITIES_RESPONSE__INIT;
	Csi__V1__NodeServiceCapability capability = CSI__V1__NODE_SERVICE_CAPABILITY__INIT;
	Csi__V1__NodeServiceCapability__RPC rpc = CSI__V1__NODE_SERVICE_CAPABILITY__RPC__INIT;

	rpc.type = type;
	capability.rpc = &rpc;
	response.capabilities = (Csi__V1__NodeServiceCapability *[]){ &capability };
	response.n_capabilities = 1;
	wire_append_message(out, &response.base);
}

void pass_message(struct node *node, struct grpc_call *call, struct wire_span message,
		  const struct wire_buffer *fields)
{
	pass(node, call, message, fields ? append_to : NULL, fields);
}

void handle_node_capabilities(struct grpc_call *call, struct wire_span message, void *arg)
{
	struct node *node = ((struct call_route *)arg)->node;
	const struct plugin_facts *facts = link_facts(node->link);
	AUTO_WIRE struct wire_buffer added = { 0 };

	if (node->settings->mount_group && !facts->mount_group)
		put_capability(&added,
			       CSI__V1__NODE_SERVICE_CAPABILITY__RPC__TYPE__VOLUME_MOUNT_GROUP);
	if (node->settings->volume_condition && facts->stats && !facts->condition)
		put_capability(&added,
			       CSI__V1__NODE_SERVICE_CAPABILITY__RPC__TYPE__VOLUME_CONDITION);
	if (node->settings->volume_condition && !facts->health)
		put_capability(&added,
			       CSI__V1__NODE_SERVICE_CAPABILITY__RPC__TYPE__GET_VOLUME_HEALTH);
	if (added.size == 0 && !added.failed)
		grpc_call_relay(call, link_channel(node->link));
	else
		pass_message(node, call, message, &added);
}
