#include "supervisor/volume/reminder.h"

#include <stdlib.h>
#include <string.h>

#include "nsutil/clock.h"

static void on_timer(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct reminder *reminder = arg;

	reminder->set->due(reminder);
}

struct reminder *reminder_find(const struct reminders *set, const char *id)
{
	struct reminder *reminder;

	LIST_FOREACH(reminder, &set->list, entry)
		if (strcmp(reminder->id, id) == 0)
			return reminder;
	return NULL;
}

bool reminder_is_waiting(const struct reminder *reminder)
{
	return evtimer_pending(reminder->timer, NULL);
}

static struct reminder *make(struct reminders *set, const char *id)
{
	size_t size = strlen(id) + 1;
	struct reminder *reminder = malloc(sizeof *reminder + size);

	if (!reminder || !(reminder->timer = evtimer_new(set->base, on_timer, reminder))) {
		free(reminder);
		return NULL;
	}
	reminder->set = set;
	memcpy(reminder->id, id, size);
	LIST_INSERT_HEAD(&set->list, reminder, entry);
	return reminder;
}

int reminder_set(struct reminders *set, const char *id, int64_t delay_ms)
{
	struct timeval delay = clock_timeval(delay_ms);
	struct reminder *reminder = reminder_find(set, id) ?: make(set, id);

	return reminder ? event_add(reminder->timer, &delay) : -1;
}

void reminder_free(struct reminder *reminder)
{
	LIST_REMOVE(reminder, entry);
	event_free(reminder->timer);
	free(reminder);
}

void reminders_clear(struct reminders *set)
{
	for (struct reminder *reminder = LIST_FIRST(&set->list), *next; reminder; reminder = next) {
		next = LIST_NEXT(reminder, entry);
		reminder_free(reminder);
	}
}
