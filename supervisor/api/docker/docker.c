#include "supervisor/api/docker/docker.h"

#include <event2/buffer.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/log.h"
#include "nsutil/path.h"
#include "proto/grpc/events.h"
#include "proto/grpc/socket.h"
#include "supervisor/api/docker/protocol.h"
#include "supervisor/api/http/http.h"
#include "supervisor/volume/managed/containers.h"
#include "supervisor/volume/managed/describe.h"
#include "supervisor/volume/managed/release.h"
#include "supervisor/worker/json.h"

#define CONTENT_TYPE "application/vnd.docker.plugins.v1.2+json"

enum {
	STATUS_FORBIDDEN = 403,
	CALLS_MAX = 1024,
	/* Podman waits 5 s, and if an Unmount fails it sends no Mount for the next container. */
	UNMOUNT_ANSWER_MS = 3000
};

struct docker_api {
	struct node *node;
	struct control *control;
	struct http_server *http;
	struct stat socket; /* as it was made */
	unsigned calls;
};

/* One that takes time. */
struct docker_call {
	struct docker_api *api;
	struct evhttp_request *http; /* NULL once it is answered */
	enum docker_method method;
	json_t *request;
	struct event *timer;
	struct err failure; /* of a Create that is being undone */
};

/* Takes `body`; NULL means that memory has run out. */
static void answer(struct evhttp_request *http, int status, json_t *body)
{
	AUTO_FREE char *text = json_dumps(body, JSON_COMPACT);

	json_decref(body);
	if (text)
		http_answer(http, status, CONTENT_TYPE, text);
	else
		http_hang_up(http);
}

/* Podman takes every 200 for a success. */
static void refuse(struct evhttp_request *http, int status, const char *reason)
{
	answer(http, status, json_pack("{s:o}", "Err", report_text(reason)));
}

/* One that the plugin has not made is not there yet, so the engine repeats its Create. */
static bool exists(const struct volume *volume)
{
	return volume && volume->managed && volume->id;
}

static const char *mountpoint_of(const struct node *node, const struct volume *volume)
{
	const struct volume_path *target = containers_vpath(&node->volumes, volume);

	return target && target->state.wanted && target->state.phase == PHASE_UP ? target->path
										 : "";
}

static json_t *describe(const struct node *node, const struct volume *volume)
{
	json_t *status = managed_describe(volume);

	json_object_set_new(status, "id", report_text(volume->id));
	json_object_set_new(status, "state", json_string(machine_state_name(volume_state(volume))));
	json_object_set_new(status, "last_error", report_text(volume->last_error));
	return json_pack("{s:o, s:o, s:s*, s:o}", "Name", report_text(volume->name), "Mountpoint",
			 report_text(mountpoint_of(node, volume)), "CreatedAt",
			 object_string(status, "created"), "Status", status);
}

static json_t *list(const struct node *node)
{
	json_auto_t *volumes = json_array();
	const struct volume *volume;

	TAILQ_FOREACH(volume, &node->volumes.list, entry)
		if (exists(volume) && json_array_append_new(volumes, describe(node, volume)) < 0)
			return NULL;
	return json_pack("{s:O}", "Volumes", volumes);
}

static struct volume *volume_of(const struct docker_api *api, json_t *request)
{
	return volume_by_name(&api->node->volumes, object_string(request, "name"));
}

static void call_free(struct docker_call *call)
{
	call->api->calls--;
	json_decref(call->request);
	event_release(&call->timer);
	free(call);
}

static void on_undone(void *arg, json_t *result, const struct err *e)
{
	(void)result, (void)e;
	struct docker_call *call = arg;

	refuse(call->http, HTTP_INTERNAL, call->failure.msg);
	call_free(call);
}

/* The engine knows nothing of a volume whose Create has failed, and so would never remove it. */
static void undo_create(struct docker_call *call, const struct err *e)
{
	json_auto_t *request = json_pack("{s:s, s:b, s:O}", "verb", "delete", "undoes_create", true,
					 "name", json_object_get(call->request, "name"));

	call->failure = *e;
	control_ask(call->api->control, CONTROL_VOLUME, request, on_undone, call);
}

static void on_done(void *arg, json_t *result, const struct err *e)
{
	struct docker_call *call = arg;
	const struct node *node = call->api->node;
	const struct volume *volume = volume_of(call->api, call->request);
	const char *path = exists(volume) ? mountpoint_of(node, volume) : "";

	if (!result)
		log_warn("%s", e->msg);
	if (!result && call->method == DOCKER_CREATE && volume && volume->managed &&
	    volume->managed->create_failed && node_may_start_work(node)) {
		undo_create(call, e);
		return;
	}
	if (!result)
		refuse(call->http, HTTP_INTERNAL, e->msg);
	else if (call->method != DOCKER_MOUNT)
		answer(call->http, HTTP_OK, json_object());
	else if (*path)
		answer(call->http, HTTP_OK, json_pack("{s:o}", "Mountpoint", report_text(path)));
	else
		refuse(call->http, HTTP_INTERNAL, "the volume has been unpublished meanwhile");
	call_free(call);
}

/* It never fails: no engine repeats it, and nssup does. */
static void answer_unmount(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct docker_call *call = arg;

	if (call->http)
		answer(call->http, HTTP_OK, json_object());
	call->http = NULL;
}

static void on_unmounted(void *call)
{
	answer_unmount(-1, 0, call);
	call_free(call);
}

static void unmount(struct docker_call *call)
{
	struct node *node = call->api->node;

	call->timer = evtimer_new(node->base, answer_unmount, call);
	if (call->timer)
		timer_start(call->timer, UNMOUNT_ANSWER_MS);
	if (!release_unmount(node, object_text(call->request, "name"),
			     object_text(call->request, "user"), on_unmounted, call))
		on_unmounted(call);
}

static void start_call(struct docker_api *api, struct evhttp_request *http,
		       enum docker_method method, json_t *request)
{
	pid_t engine = http_peer(http).pid;

	/* Then neither can it see the containers, nor tell when to release their volume. */
	if (method == DOCKER_MOUNT && engine == 0) {
		refuse(http, HTTP_INTERNAL,
		       "nssup cannot see the engine's processes; run it in the host's process "
		       "namespace");
		return;
	}
	if (api->calls >= CALLS_MAX && method != DOCKER_UNMOUNT) {
		refuse(http, HTTP_SERVUNAVAIL, "too many calls are waiting");
		return;
	}

	struct docker_call *call = malloc(sizeof *call);
	if (!call || json_object_set_new(request, "engine", json_integer(engine)) < 0) {
		free(call);
		http_hang_up(http);
		return;
	}
	*call = (struct docker_call){
		.api = api, .http = http, .method = method, .request = json_incref(request)
	};
	api->calls++;
	if (method == DOCKER_UNMOUNT)
		unmount(call);
	else
		control_ask(api->control, CONTROL_VOLUME, request, on_done, call);
}

/* dockerd takes any error from Get for "no such volume", and may then make a local one of that
 * name. So what only looks is answered from the volume table, whatever the plugin's state. */
static void handle(struct docker_api *api, struct evhttp_request *http, enum docker_method method,
		   json_t *request)
{
	const struct node *node = api->node;
	const struct volume *volume = volume_of(api, request);

	if (method == DOCKER_ACTIVATE)
		answer(http, HTTP_OK, json_pack("{s:[s]}", "Implements", "VolumeDriver"));
	else if (method == DOCKER_CAPABILITIES)
		answer(http, HTTP_OK, json_pack("{s:{s:s}}", "Capabilities", "Scope", "local"));
	else if (method == DOCKER_LIST)
		answer(http, HTTP_OK, list(node));
	else if (method == DOCKER_REMOVE && !(volume && volume->managed))
		answer(http, HTTP_OK, json_object());
	else if (method != DOCKER_GET && method != DOCKER_PATH)
		start_call(api, http, method, request);
	else if (!exists(volume))
		refuse(http, HTTP_INTERNAL, "there is no such volume");
	else if (method == DOCKER_GET)
		answer(http, HTTP_OK, json_pack("{s:o}", "Volume", describe(node, volume)));
	else
		answer(http, HTTP_OK,
		       json_pack("{s:o}", "Mountpoint", report_text(mountpoint_of(node, volume))));
}

static void on_request(struct evhttp_request *http, const char *path, void *arg)
{
	struct evbuffer *input = evhttp_request_get_input_buffer(http);
	struct wire_span body = WIRE_SPAN(evbuffer_pullup(input, -1), evbuffer_get_length(input));
	enum docker_method method = docker_method_parse(path);
	uid_t caller = http_peer(http).uid;
	struct err e;

	if (caller != 0 && caller != geteuid()) {
		refuse(http, STATUS_FORBIDDEN, "only root may use nssup's volumes");
		return;
	}
	if (method == DOCKER_METHOD_COUNT) {
		refuse(http, HTTP_NOTFOUND, "nssup serves only Docker's volume plugin protocol");
		return;
	}

	json_auto_t *request = docker_request_parse(method, body, &e);
	if (request)
		handle(arg, http, method, request);
	/* When a connection has broken, dockerd repeats the request without its body. */
	else if (method == DOCKER_GET && (body.size == 0 || e.kind != ERR_INVALID))
		http_hang_up(http);
	else if (body.size == 0)
		refuse(http, HTTP_BADREQUEST,
		       "the request is empty, as when a restart of nssup has interrupted it; try "
		       "again");
	else
		refuse(http, HTTP_BADREQUEST, e.msg);
}

static int start(struct docker_api *api, const char *socket, struct err *e)
{
	char path[PATH_MAX];

	if (mntns_is_foreign(&api->node->ns))
		return err_set(e, ERR_INVALID, 0,
			       "it does not go with --pid, since the engine would be given the "
			       "container's paths");
	if (path_resolve(path, socket, e) < 0 ||
	    path_make_dirs(path, path_parent_length(path, strlen(path)), 0, 0700, e) < 0)
		return -1;

	int fd = grpc_socket_listen(socket, 0600, e);
	if (fd < 0)
		return -1;
	lstat(socket, &api->socket);
	api->http =
		http_server_for_posts(api->node->base, fd, DOCKER_BODY_LIMIT, on_request, api, e);
	return api->http ? 0 : -1;
}

struct docker_api *docker_api_new(struct node *node, struct control *control, struct err *e)
{
	const char *socket = node->settings->docker_socket;
	struct docker_api *api = err_calloc(sizeof *api, e);

	if (!api)
		return NULL;
	*api = (struct docker_api){ .node = node, .control = control };
	if (start(api, socket, e) < 0) {
		err_prepend(e, "--docker-socket");
		docker_api_free(api);
		return NULL;
	}
	link_need_controller(node->link);
	log_info("serving Docker and Podman on '%s'", socket);
	return api;
}

void docker_api_shut(struct docker_api *api)
{
	if (api && grpc_socket_is_at(api->node->settings->docker_socket, &api->socket))
		endpoint_remove(api->node->settings->docker_socket);
}

void docker_api_free(struct docker_api *api)
{
	if (!api)
		return;
	docker_api_shut(api);
	http_server_free(api->http);
	free(api);
}
