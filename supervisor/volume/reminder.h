/* reminder.h: at most one timer for each volume, known by its id, since a volume may be freed
 * while its timer runs. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct reminder;

/* Lives in its owner, who sets the first three fields and zeroes the rest. */
struct reminders {
	struct event_base *base;
	void (*due)(struct reminder *reminder); /* which lasts until it is freed */
	void *owner;
	LIST_HEAD(, reminder) list;
};

struct reminder {
	LIST_ENTRY(reminder) entry;
	struct reminders *set;
	struct event *timer;
	char id[];
};

/* Starts the volume's timer, or starts it anew. -1 when memory has run out. */
int reminder_set(struct reminders *set, const char *id, int64_t delay_ms);
struct reminder *reminder_find(const struct reminders *set, const char *id);
/* False from when `due` is called. */
bool reminder_is_waiting(const struct reminder *reminder);
void reminder_free(struct reminder *reminder);
void reminders_clear(struct reminders *set);
