/* events.h: small helpers for libevent's events. */
#pragma once

#include <event2/event.h>

#include "nsutil/clock.h"

/* Like evtimer_add(). A delay that is negative counts as none. */
static inline int timer_start(struct event *timer, int64_t delay_ms)
{
	struct timeval delay = clock_timeval(delay_ms > 0 ? delay_ms : 0);

	return evtimer_add(timer, &delay);
}

/* Runs the callback when the event loop next turns. */
static inline void wake_up(struct event *wake)
{
	/* Not EV_TIMEOUT: setting the timer would take that activation back. */
	event_active(wake, EV_READ, 0);
}

/* Frees *event unless it is NULL, and sets it to NULL. */
static inline void event_release(struct event **event)
{
	if (*event)
		event_free(*event);
	*event = NULL;
}
