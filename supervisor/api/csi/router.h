/* router.h: the orchestrator's socket, and where each call on it goes.
 *
 * A call is held while the link is down. If the plugin is not ready shortly before the caller's
 * deadline, the answer is UNAVAILABLE and says why. With the link up, a call goes to the route for
 * its method, or else is relayed. The server's limits bound how many are held. */
#pragma once

#include "proto/grpc/server.h"
#include "supervisor/plugin/link.h"

struct router;

/* Lives in its owner for as long as the router does. */
struct route {
	const char *method;   /* such as CSI_NODE_STAGE_VOLUME */
	grpc_call_fn *handle; /* owns the call, as a server's on_call does; it may still relay it */
	void *arg;
	bool (*must_wait)(void *arg); /* may be NULL; while it is true, the call is held */
	struct route *next;           /* private */
};

/* Listens on `socket`, which is borrowed. A call with no deadline is held for `hold_limit_ms`. */
struct router *router_new(struct event_base *base, struct plugin_link *link, const char *socket,
			  int64_t hold_limit_ms, struct err *e);
/* Removes the socket. Calls that routes still hold get their on_gone from within. Accepts NULL. */
void router_free(struct router *router);

/* A later route for the same method hides an earlier one. */
void router_add(struct router *router, struct route *route);

/* Call it when a route's `must_wait` may have turned false. */
void router_resume(struct router *router);

/* Why no caller can connect, or NULL. A socket that is removed is made anew within a second. */
const char *router_obstacle(const struct router *router);

/* For grpc_server_observe(). */
struct grpc_server *router_server(const struct router *router);

/* Removes the socket, and refuses held and new calls. Then as grpc_server_drain(). */
void router_drain(struct router *router, grpc_drained_fn *on_drained, void *arg);
