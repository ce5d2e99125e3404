#include "supervisor/api/csi/router.h"

#include <libgen.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/log.h"
#include "proto/grpc/events.h"
#include "proto/grpc/socket.h"
#include "supervisor/api/socket_watch.h"

enum {
	/* How long before its deadline a held call is answered, so that the caller hears why. */
	ANSWER_MARGIN_MS = 250,
	SOCKET_CHECK_MS = 1000,
	SOCKET_MODE = 0660
};

struct held_call {
	TAILQ_ENTRY(held_call) entry;
	struct router *router;
	struct grpc_call *call;
	struct event *expiry;
};

struct router {
	struct event_base *base;
	struct grpc_server *server;
	struct plugin_link *link;
	struct link_listener listener;
	struct route *routes;
	TAILQ_HEAD(, held_call) held;
	int64_t hold_limit_ms;
	const char *socket; /* NULL once it is removed */
	struct stat socket_identity;
	struct socket_watch *socket_watch;
	struct event *socket_check;
	struct err obstacle; /* why the socket cannot be made anew; else its message is empty */
};

static const struct route *find_route(const struct router *router, struct grpc_call *call)
{
	const struct route *route = router->routes;

	while (route && strcmp(route->method, grpc_call_method(call)) != 0)
		route = route->next;
	return route;
}

static bool must_wait(const struct router *router, struct grpc_call *call)
{
	const struct route *route = find_route(router, call);

	return !link_is_up(router->link) ||
	       (route && route->must_wait && route->must_wait(route->arg));
}

static void dispatch(struct router *router, struct grpc_call *call)
{
	const struct route *route = find_route(router, call);

	if (route)
		route->handle(call, route->arg);
	else
		grpc_call_relay(call, link_channel(router->link));
}

static void forget(struct grpc_call *call, void *arg)
{
	struct held_call *held = arg;

	(void)call;
	TAILQ_REMOVE(&held->router->held, held, entry);
	event_free(held->expiry);
	free(held);
}

static struct grpc_call *release(struct held_call *held)
{
	struct grpc_call *call = held->call;

	grpc_call_watch(call, NULL, NULL);
	forget(call, held);
	return call;
}

static void on_expiry(int fd, short what, void *arg)
{
	struct held_call *held = arg;
	const struct plugin_link *link = held->router->link;
	const char *obstacle =
		link_is_up(link) ? "nssup is reading the mount table" : link_obstacle(link);

	(void)fd;
	(void)what;
	log_warn("%s ran out of time, as the plugin is not ready: %s", grpc_call_method(held->call),
		 obstacle);
	grpc_call_fail(release(held), GRPC_UNAVAILABLE, "the plugin is not ready: %s", obstacle);
}

static void hold(struct router *router, struct grpc_call *call)
{
	int64_t left = grpc_call_remaining_ms(call);
	int64_t delay_ms = left == GRPC_NO_TIMEOUT ? router->hold_limit_ms
						   : left - MIN(ANSWER_MARGIN_MS, left / 10);
	struct held_call *held = malloc(sizeof *held);
	struct event *expiry = held ? evtimer_new(router->base, on_expiry, held) : NULL;

	if (!expiry || timer_start(expiry, delay_ms) < 0) {
		event_release(&expiry);
		free(held);
		grpc_call_fail(call, GRPC_UNAVAILABLE, "the plugin is not ready");
		return;
	}
	*held = (struct held_call){ .router = router, .call = call, .expiry = expiry };
	TAILQ_INSERT_TAIL(&router->held, held, entry);
	grpc_call_watch(call, forget, held);
	log_debug("holding %s until the plugin is ready", grpc_call_method(call));
}

static void on_call(struct grpc_call *call, void *arg)
{
	struct router *router = arg;

	if (must_wait(router, call))
		hold(router, call);
	else
		dispatch(router, call);
}

/* A call that is dispatched may end others, so each search starts over. */
static struct held_call *first_to_go_on(const struct router *router)
{
	struct held_call *held;

	TAILQ_FOREACH(held, &router->held, entry)
		if (!must_wait(router, held->call))
			return held;
	return NULL;
}

void router_resume(struct router *router)
{
	for (struct held_call *held; (held = first_to_go_on(router));)
		dispatch(router, release(held));
}

static void on_link_event(void *arg, enum link_event event)
{
	(void)event;
	router_resume(arg);
}

/* Leaves alone a socket that somebody else has put in the place of ours. */
static void remove_socket(struct router *router)
{
	if (router->socket && grpc_socket_is_at(router->socket, &router->socket_identity))
		unlink(router->socket);
	router->socket = NULL;
}

static int listen_anew(struct router *router, struct err *e)
{
	int fd = grpc_socket_listen(router->socket, SOCKET_MODE, e);

	if (fd < 0)
		return -1;
	if (grpc_server_replace_socket(router->server, fd) < 0)
		return err_nomem(e);
	if (lstat(router->socket, &router->socket_identity) < 0)
		return err_sys(e, "cannot examine '%s'", router->socket);
	return 0;
}

static void check_socket_soon(void *arg)
{
	struct router *router = arg;

	if (!evtimer_pending(router->socket_check, NULL))
		timer_start(router->socket_check, SOCKET_CHECK_MS);
}

/* Without a watch, the socket is checked each second. */
static void watch_directory(struct router *router, const char *socket)
{
	AUTO_FREE char *path = strdup(socket);

	socket_watch_free(router->socket_watch);
	router->socket_watch =
		path ? socket_watch_new(router->base, dirname(path), check_socket_soon, router,
					&(struct err){ 0 })
		     : NULL;
}

static void check_socket(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct router *router = arg;
	struct err e = { .msg = "" };

	if (!router->socket)
		return;
	if (!grpc_socket_is_at(router->socket, &router->socket_identity)) {
		watch_directory(router, router->socket);
		if (listen_anew(router, &e) == 0)
			log_warn("the socket '%s' had been removed, and is made anew",
				 router->socket);
		else if (!*router->obstacle.msg)
			log_error("the socket has been removed: %s", e.msg);
	}
	router->obstacle = e;
	if (*e.msg || !router->socket_watch)
		check_socket_soon(router);
}

struct router *router_new(struct event_base *base, struct plugin_link *link, const char *socket,
			  int64_t hold_limit_ms, struct err *e)
{
	struct router *router = err_calloc(sizeof *router, e);

	if (!router)
		return NULL;
	*router = (struct router){ .base = base, .link = link, .hold_limit_ms = hold_limit_ms };
	TAILQ_INIT(&router->held);
	watch_directory(router, socket);

	int fd = grpc_socket_listen(socket, SOCKET_MODE, e);
	if (fd >= 0) {
		if (lstat(socket, &router->socket_identity) == 0)
			router->socket = socket;
		router->server = grpc_server_new(base, fd, on_call, router);
		if (!router->server)
			(void)err_nomem(e);
	}
	if (!router->server) {
		router_free(router);
		return NULL;
	}
	router->socket_check = evtimer_new(base, check_socket, router);
	if (!router->socket_check) {
		router_free(router);
		return err_nomem_null(e);
	}
	if (!router->socket_watch)
		check_socket_soon(router);
	link_listen(link, &router->listener, on_link_event, router);
	return router;
}

void router_free(struct router *router)
{
	if (!router)
		return;
	remove_socket(router);
	socket_watch_free(router->socket_watch);
	event_release(&router->socket_check);
	link_unlisten(router->link, &router->listener);
	grpc_server_free(router->server);
	free(router);
}

void router_add(struct router *router, struct route *route)
{
	route->next = router->routes;
	router->routes = route;
}

const char *router_obstacle(const struct router *router)
{
	return *router->obstacle.msg ? router->obstacle.msg : NULL;
}

struct grpc_server *router_server(const struct router *router)
{
	return router->server;
}

void router_drain(struct router *router, grpc_drained_fn *on_drained, void *arg)
{
	remove_socket(router);
	while (!TAILQ_EMPTY(&router->held))
		grpc_call_fail(release(TAILQ_FIRST(&router->held)), GRPC_UNAVAILABLE,
			       "the plugin is stopping");
	grpc_server_drain(router->server, on_drained, arg);
}
