#include "supervisor/worker/volume_timer.h"

#include <stdlib.h>
#include <string.h>

#include "nsutil/clock.h"

static void on_timer(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct volume_timer *timer = arg;

	timer->set->due(timer);
}

struct volume_timer *volume_timer_find(const struct volume_timers *set, const char *id)
{
	struct volume_timer *timer;

	LIST_FOREACH(timer, &set->list, entry)
		if (strcmp(timer->id, id) == 0)
			return timer;
	return NULL;
}

bool volume_timer_is_waiting(const struct volume_timer *timer)
{
	return evtimer_pending(timer->event, NULL);
}

static struct volume_timer *make(struct volume_timers *set, const char *id)
{
	size_t size = strlen(id) + 1;
	struct volume_timer *timer = malloc(sizeof *timer + size);

	if (!timer || !(timer->event = evtimer_new(set->base, on_timer, timer))) {
		free(timer);
		return NULL;
	}
	timer->set = set;
	memcpy(timer->id, id, size);
	LIST_INSERT_HEAD(&set->list, timer, entry);
	return timer;
}

int volume_timer_set(struct volume_timers *set, const char *id, int64_t delay_ms)
{
	struct timeval delay = clock_timeval(delay_ms);
	struct volume_timer *timer = volume_timer_find(set, id) ?: make(set, id);

	return timer ? event_add(timer->event, &delay) : -1;
}

void volume_timer_free(struct volume_timer *timer)
{
	LIST_REMOVE(timer, entry);
	event_free(timer->event);
	free(timer);
}

void volume_timers_clear(struct volume_timers *set)
{
	for (struct volume_timer *timer = LIST_FIRST(&set->list), *next; timer; timer = next) {
		next = LIST_NEXT(timer, entry);
		volume_timer_free(timer);
	}
}
