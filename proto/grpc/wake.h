/* wake.h: events that put work off until the event loop next turns. Internal. */
#pragma once

#include <event2/event.h>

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
