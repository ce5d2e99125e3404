/* link.h: the gRPC channel to the plugin, and whether the plugin is ready.
 *
 * The link waits for the socket, calls Probe until the plugin says it is ready, asks what it can
 * do, and is then up. Some plugins turn ready only after other calls, so one that has accepted
 * connections for LINK_PATIENCE_MS counts as ready whatever it says: callers then get its own
 * answers. Facts that it withholds are asked for again, ever more rarely; a question that it
 * dies of three times in a row is dropped, and its facts stay unknown.
 *
 * The link is down when its connections are lost, and starts over. It needs no process of ours,
 * and has no timer while it is up and knows everything. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "proto/grpc/channel.h"
#include "supervisor/plugin/facts.h"

enum {
	LINK_PATIENCE_MS = 10000
};

struct plugin_link;

enum link_event {
	LINK_UP,
	LINK_DOWN,
	LINK_LEARNED /* a fact came in after LINK_UP */
};

/* May remove its own listener, and no other. */
typedef void link_event_fn(void *arg, enum link_event event);

/* Lives in its owner, zeroed at first. The fields are private. */
struct link_listener {
	TAILQ_ENTRY(link_listener) entry;
	link_event_fn *notify;
	void *arg;
};

/* The link is down, and does nothing until link_connect(). Borrows `socket`. */
struct plugin_link *link_new(struct event_base *base, const char *socket, struct err *e);
/* Tells no listener. Accepts NULL. */
void link_free(struct plugin_link *link);

/* The socket's path is one in the container whose root this is. Borrows `root_fd`. */
void link_set_root(struct plugin_link *link, int root_fd);

/* Begins to wait for the plugin. */
void link_connect(struct plugin_link *link);
/* The plugin is gone: ends its calls with UNAVAILABLE, and is idle until link_connect(). */
void link_disconnect(struct plugin_link *link);

/* Has the link ask about the controller service too, from now on; if it is up already, the answers
 * come with LINK_LEARNED. It does not ask by default, since that can crash a node's plugin. */
void link_need_controller(struct plugin_link *link);

/* Listeners are told in the order in which they were added. */
void link_listen(struct plugin_link *link, struct link_listener *listener, link_event_fn *notify,
		 void *arg);
/* Harmless on a listener that was never added. */
void link_unlisten(struct plugin_link *link, struct link_listener *listener);

bool link_is_up(const struct plugin_link *link);
/* Why it is down, as a clause about the plugin: "its socket '...' does not exist". */
const char *link_obstacle(const struct plugin_link *link);

/* The same for the link's whole life. */
struct grpc_channel *link_channel(const struct plugin_link *link);
/* What the plugin said last. Facts are kept while it is down, and renewed before LINK_UP. */
const struct plugin_facts *link_facts(const struct plugin_link *link);
