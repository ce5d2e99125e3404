/* network.h: holds recovery back until the node has a route, for a bounded time.
 *
 * At boot the plugin is often up before the network, and a mount attempted then fails or hangs. */
#pragma once

#include "supervisor/volume/node.h"

/* Starts as { .node = node, .watch_fd = -1 }. The other fields are private. */
struct network_wait {
	struct node *node;
	int watch_fd;
	struct event *changed, *expired;
	bool given_up;
};

/* True if there is a route, or the wait for one is over. Otherwise every parked operation is
 * resumed when that changes. */
bool network_is_ready(struct network_wait *wait);
void network_wait_end(struct network_wait *wait);
