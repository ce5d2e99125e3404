#include "supervisor/api/control/control.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/log.h"
#include "nsutil/secret.h"
#include "proto/grpc/events.h"
#include "proto/grpc/server.h"
#include "proto/grpc/socket.h"
#include "supervisor/volume/secrets/file.h"
#include "supervisor/worker/json.h"

/* A plugin that we have only just started gets longer than one that should be there. */
enum {
	PLUGIN_START_MS = 60000
};

struct control {
	struct control_parts parts;
	struct grpc_server *server;
	char socket[PATH_MAX + sizeof CONTROL_SOCKET];
	LIST_HEAD(, inquiry) awaiting_plugin;
};

/* Comes when the new plugin is ready, or has had its time. */
static void handle_restart(struct inquiry *inquiry)
{
	const struct node *node = inquiry->parts->node;
	struct err e;

	if (inquiry->restarts_plugin && node_has_plugin(node)) {
		inquiry_answer(inquiry, json_object());
		return;
	}
	if (inquiry->restarts_plugin)
		err_fill(&e, ERR_PLUGIN_DOWN, 0, "the plugin has not come back: %s",
			 link_obstacle(node->link));
	else
		err_fill(&e, ERR_STATE, 0,
			 "no supervisor is running a plugin of its own; restart the plugin where "
			 "it was started");
	inquiry_fail(inquiry, &e);
}

static const struct control_method {
	const char *name;
	void (*handle)(struct inquiry *inquiry);
	bool wants_plugin;
} methods[] = {
	{ CONTROL_STATUS, handle_status, false },
	{ CONTROL_RECOVER, handle_recover, true },
	{ CONTROL_VOLUME, handle_volume, true },
	{ CONTROL_RESTART_PLUGIN, handle_restart, true },
	{ CONTROL_RECOVER CONTROL_WITH_SETS, handle_recover, true },
	{ CONTROL_VOLUME CONTROL_WITH_SETS, handle_volume, true },
};

int inquiry_list(const struct inquiry *inquiry, const char *key, struct text_list *out)
{
	json_t *item;
	size_t i;

	json_array_foreach(json_object_get(inquiry->request, key), i, item)
		if (text_list_add(out, json_string_value(item) ?: "") < 0)
			return -1;
	return 0;
}

int inquiry_map(const struct inquiry *inquiry, const char *key, struct wire_buffer *out)
{
	entries_from_json(out, ENTRIES_FIELD, json_object_get(inquiry->request, key));
	return out->failed ? -1 : 0;
}

int inquiry_secrets(const struct inquiry *inquiry, struct wire_buffer *out)
{
	const struct wire_buffer *own = &inquiry->parts->node->secrets;

	if (secrets_file_encode(out, inquiry->request) < 0)
		return -1;
	/* A command in the supervisor's container inherits its file, which was not given for the
	 * volumes that the command names. */
	if (object_flag(inquiry->request, "secrets_inherited") && own->size > 0 &&
	    out->size == own->size && memcmp(out->data, own->data, own->size) == 0)
		wire_buffer_free(out);
	return 0;
}

static void stop_waiting(struct inquiry *inquiry)
{
	if (inquiry->link) {
		link_unlisten(inquiry->link, &inquiry->listener);
		LIST_REMOVE(inquiry, entry);
		event_free(inquiry->timer);
	}
	inquiry->link = NULL;
}

static void conclude(struct inquiry *inquiry, json_t *answer, const struct err *e)
{
	stop_waiting(inquiry);
	inquiry->answered(inquiry->arg, answer, e);
	json_decref(answer);
	json_decref(inquiry->request);
	free(inquiry);
}

void inquiry_fail(struct inquiry *inquiry, const struct err *e)
{
	conclude(inquiry, NULL, e);
}

void inquiry_answer(struct inquiry *inquiry, json_t *answer)
{
	struct err e;

	(void)err_nomem(&e);
	conclude(inquiry, answer, &e);
}

static bool plugin_is_known(const struct inquiry *inquiry, const struct plugin_link *link)
{
	return link_is_up(link) &&
	       (!inquiry->needs_controller || link_facts(link)->known[ASK_CONTROLLER]);
}

static void on_wait_over(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct inquiry *inquiry = arg;

	stop_waiting(inquiry);
	inquiry->handle(inquiry);
}

static void on_link_event(void *arg, enum link_event event)
{
	(void)event;
	struct inquiry *inquiry = arg;

	if (plugin_is_known(inquiry, inquiry->link))
		event_active(inquiry->timer, 0, 0);
}

/* The handler runs in any case, and does without the plugin if it must. */
static void handle_with_plugin(struct control *control, struct inquiry *inquiry)
{
	const struct control_parts *parts = &control->parts;
	struct node *node = parts->node;

	inquiry->restarts_plugin = inquiry->handle == handle_restart && parts->serving &&
				   parts->process && process_restart(parts->process);
	if (inquiry->restarts_plugin)
		link_disconnect(node->link);

	/* At boot, an engine starts its containers as soon as our socket is there. */
	bool starting = inquiry->restarts_plugin || (parts->process && !parts->serving) ||
			object_flag(inquiry->request, "for_containers");
	if (node->link && inquiry->needs_controller)
		link_need_controller(node->link);
	if (!node->link || plugin_is_known(inquiry, node->link) ||
	    !(inquiry->timer = evtimer_new(node->base, on_wait_over, inquiry))) {
		inquiry->handle(inquiry);
		return;
	}
	inquiry->link = node->link;
	LIST_INSERT_HEAD(&control->awaiting_plugin, inquiry, entry);
	link_listen(node->link, &inquiry->listener, on_link_event, inquiry);
	timer_start(inquiry->timer, starting ? PLUGIN_START_MS : node->settings->worker_timeout_ms);
}

void control_ask(struct control *control, const char *name, json_t *request,
		 control_answer_fn *answered, void *arg)
{
	const struct control_method *method = methods;
	struct err e;

	while (method < methods + ARRAY_SIZE(methods) && strcmp(method->name, name) != 0)
		method++;

	bool known = method < methods + ARRAY_SIZE(methods) && json_is_object(request);
	struct inquiry *inquiry = known ? malloc(sizeof *inquiry) : NULL;
	if (!inquiry) {
		err_fill(&e, ERR_STATE, known ? ENOMEM : 0, "the supervisor cannot serve %s", name);
		answered(arg, NULL, &e);
		return;
	}
	*inquiry = (struct inquiry){ .parts = &control->parts,
				     .request = json_incref(request),
				     .handle = method->handle,
				     .answered = answered,
				     .arg = arg,
				     .needs_controller = method->handle == handle_volume ||
							 control->parts.node->volumes.by_name };
	if (method->wants_plugin)
		handle_with_plugin(control, inquiry);
	else
		inquiry->handle(inquiry);
}

/* The work goes on if the operator leaves; `arg` points to the call, or to NULL after that. */
static void on_gone(struct grpc_call *call, void *arg)
{
	(void)call;
	*(struct grpc_call **)arg = NULL;
}

static void send_answer(void *arg, json_t *answer, const struct err *e)
{
	struct grpc_call *call = *(struct grpc_call **)arg;
	AUTO_SECRET char *text = call && answer ? json_dumps(answer, JSON_COMPACT) : NULL;

	if (text)
		grpc_call_respond(call, WIRE_SPAN(text, strlen(text)));
	else if (call && !answer)
		grpc_call_fail_err(call, e);
	else if (call)
		grpc_call_fail(call, GRPC_INTERNAL, "out of memory");
	free(arg);
}

static void on_request(struct grpc_call *call, struct wire_span message, void *arg)
{
	AUTO_FREE char *method = strdup(grpc_call_method(call));
	struct grpc_call **holder = method ? malloc(sizeof(void *)) : NULL;

	if (!holder) {
		grpc_call_fail(call, GRPC_INTERNAL, "out of memory");
		return;
	}
	*holder = call;
	grpc_call_watch(call, on_gone, holder);

	json_auto_t *request = json_loadb((const char *)message.data, message.size, 0, NULL);
	control_ask(arg, method, request, send_answer, holder);
}

static void on_call(struct grpc_call *call, void *arg)
{
	uid_t caller = grpc_call_peer(call).uid;

	if (caller == 0 || caller == geteuid())
		grpc_call_read(call, on_request, arg);
	else
		grpc_call_fail(call, GRPC_PERMISSION_DENIED, "only root may control nssup");
}

static int start_serving(struct control *control, struct err *e)
{
	struct node *node = control->parts.node;
	const char *dir = node->settings->state_dir;

	if (!node_state_dir_takes_sockets(node) &&
	    endpoint_control_dir(node->control_dir, dir, true, e) == 0) {
		dir = node->control_dir;
		log_info("the control socket is in '%s' this time", dir);
	}
	snprintf(control->socket, sizeof control->socket, "%s/" CONTROL_SOCKET, dir);

	int fd = grpc_socket_listen(control->socket, 0600, e);
	if (fd < 0)
		return -1;
	control->server = grpc_server_new(node->base, fd, on_call, control);
	return control->server ? 0 : err_nomem(e);
}

struct control *control_new(const struct control_parts *parts, struct err *e)
{
	struct control *control = err_calloc(sizeof *control, e);

	if (!control)
		return NULL;
	control->parts = *parts;
	if (!parts->serving || start_serving(control, e) == 0)
		return control;
	free(control);
	return NULL;
}

void control_shut(struct control *control)
{
	struct err e;

	if (!control)
		return;
	err_fill(&e, ERR_PLUGIN_DOWN, 0, "nssup stopped before the plugin was ready");
	while (!LIST_EMPTY(&control->awaiting_plugin))
		inquiry_fail(LIST_FIRST(&control->awaiting_plugin), &e);
	if (control->server)
		endpoint_remove(control->socket);
	if (*control->parts.node->control_dir)
		rmdir(control->parts.node->control_dir);
	grpc_server_free(control->server);
	control->server = NULL;
}
