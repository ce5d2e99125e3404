#include "supervisor/recovery/network.h"

#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "nsutil/route.h"
#include "proto/grpc/events.h"
#include "supervisor/volume/op.h"

void network_wait_end(struct network_wait *wait)
{
	event_release(&wait->changed);
	event_release(&wait->expired);
	fd_close(&wait->watch_fd);
}

static bool has_route(void)
{
	struct err e;
	int usable = route_usable(&e);

	if (usable < 0)
		log_warn("not waiting for the network: %s", e.msg);
	return usable != 0;
}

static void on_event(evutil_socket_t fd, short what, void *arg)
{
	struct network_wait *wait = arg;
	struct volume *volume;

	if (what & EV_READ) {
		route_watch_drain(fd);
		if (!has_route())
			return;
	} else {
		log_warn("there is no route after --network-timeout; recovering without one");
		wait->given_up = true;
	}
	network_wait_end(wait);
	TAILQ_FOREACH(volume, &wait->node->volumes.list, entry)
		op_unpark_all(volume);
}

bool network_is_ready(struct network_wait *wait)
{
	struct node *node = wait->node;
	struct err e;

	if (wait->changed)
		return false;
	/* Once a route has been seen, its next absence is worth another wait. */
	if (wait->given_up && has_route())
		wait->given_up = false;
	if (wait->given_up || node->settings->network_timeout_ms == 0)
		return true;

	wait->watch_fd = route_watch(&e);
	if (wait->watch_fd >= 0 && !has_route()) {
		wait->changed =
			event_new(node->base, wait->watch_fd, EV_READ | EV_PERSIST, on_event, wait);
		wait->expired = evtimer_new(node->base, on_event, wait);
		if (wait->changed && wait->expired && event_add(wait->changed, NULL) == 0 &&
		    timer_start(wait->expired, node->settings->network_timeout_ms) == 0) {
			log_info("recovery is waiting for a usable route");
			return false;
		}
	}
	network_wait_end(wait);
	return true;
}
