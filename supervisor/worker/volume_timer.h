/* volume_timer.h: at most one timer for each volume, known by its id, since a volume may be freed
 * while its timer runs. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct volume_timer;

/* Lives in its owner, who sets the first three fields and zeroes the rest. */
struct volume_timers {
	struct event_base *base;
	void (*due)(struct volume_timer *timer); /* which lasts until it is freed */
	void *owner;
	LIST_HEAD(, volume_timer) list;
};

struct volume_timer {
	LIST_ENTRY(volume_timer) entry;
	struct volume_timers *set;
	struct event *event;
	char id[];
};

/* Starts the volume's timer, or starts it anew. -1 when memory has run out. */
int volume_timer_set(struct volume_timers *set, const char *id, int64_t delay_ms);
struct volume_timer *volume_timer_find(const struct volume_timers *set, const char *id);
/* False from when `due` is called. */
bool volume_timer_is_waiting(const struct volume_timer *timer);
void volume_timer_free(struct volume_timer *timer);
void volume_timers_clear(struct volume_timers *set);
