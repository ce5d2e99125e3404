#include "supervisor/volume/table_watch.h"

#include <string.h>
#include <sys/param.h>

#include "nsutil/mount/changes.h"
#include "proto/grpc/events.h"

enum {
	PAUSE_PER_COST = 200,
	/* Pauses are saved up to this much, so that a rare change is looked into at once. */
	SAVED_MS = 20000,
	RETRY_MS = 1000
};

struct table_watch {
	struct node *node;
	struct table_watch_user user;
	struct mount_changes changes;
	struct event *changed, *timer;
	struct table_request request;
	int64_t due_ms;       /* by the user's delay, while the timer runs */
	int64_t pause_end_ms; /* for the reads so far */
};

static bool touches_volume(void *arg, const char *point)
{
	const struct volume_table *volumes = arg;

	return strcmp(point, "/") == 0 || vpath_around(volumes, point) ||
	       vpath_within(volumes, point);
}

static bool drain(struct table_watch *watch)
{
	return mount_changes_drain(&watch->changes, touches_volume, &watch->node->volumes);
}

static void on_table(void *arg, const struct mount_table *table, const struct err *e)
{
	struct table_watch *watch = arg;
	int64_t now = clock_now_ms();

	watch->pause_end_ms = MAX(watch->pause_end_ms, now - SAVED_MS) +
			      table_reader_cost_us(watch->node->reader) * PAUSE_PER_COST / 1000;
	if (!table) {
		watch->pause_end_ms = MAX(watch->pause_end_ms, now + RETRY_MS);
		table_watch_schedule(watch);
	}
	watch->user.done(watch->user.arg, table, e);
}

void table_watch_read_now(struct table_watch *watch)
{
	event_del(watch->timer);
	drain(watch);
	event_add(watch->changed, NULL);
	table_reader_ask(watch->node->reader, &watch->request, on_table, watch);
}

static void on_timer(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct table_watch *watch = arg;
	int64_t pause_ms = watch->pause_end_ms - clock_now_ms();

	/* The pause may have grown since the timer was set, or be about to. */
	if (pause_ms > 0 || table_request_waits(&watch->request))
		timer_start(watch->timer, MAX(pause_ms, watch->user.delay_ms(watch->user.arg)));
	else
		table_watch_read_now(watch);
}

void table_watch_schedule(struct table_watch *watch)
{
	if (evtimer_pending(watch->timer, NULL))
		return;

	int64_t delay_ms = watch->user.delay_ms(watch->user.arg);
	watch->due_ms = clock_now_ms() + delay_ms;
	timer_start(watch->timer, delay_ms);
}

bool table_watch_catch_up(struct table_watch *watch)
{
	if (evtimer_pending(watch->timer, NULL) && watch->due_ms <= clock_now_ms())
		table_watch_read_now(watch);
	return table_request_waits(&watch->request);
}

/* Once a read is scheduled, more changes add nothing to it. */
static void on_changed(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct table_watch *watch = arg;

	if (drain(watch))
		table_watch_schedule(watch);
	else
		event_add(watch->changed, NULL);
}

static int start(struct table_watch *watch, struct err *e)
{
	struct event_base *base = watch->node->base;

	if (mount_changes_open(&watch->changes, &watch->node->ns, e) < 0)
		return -1;
	watch->changed = event_new(base, watch->changes.fd, EV_READ, on_changed, watch);
	watch->timer = evtimer_new(base, on_timer, watch);
	if (!watch->changed || !watch->timer || event_add(watch->changed, NULL) < 0)
		return err_nomem(e);
	return 0;
}

struct table_watch *table_watch_new(struct node *node, struct table_watch_user user, struct err *e)
{
	struct table_watch *watch = err_calloc(sizeof *watch, e);

	if (!watch)
		return NULL;
	*watch = (struct table_watch){ .node = node,
				       .user = user,
				       .changes = MOUNT_CHANGES_CLOSED,
				       .pause_end_ms = clock_now_ms() - SAVED_MS };
	if (start(watch, e) == 0)
		return watch;
	table_watch_free(watch);
	return NULL;
}

void table_watch_free(struct table_watch *watch)
{
	if (!watch)
		return;
	table_request_cancel(&watch->request);
	event_release(&watch->changed);
	event_release(&watch->timer);
	mount_changes_close(&watch->changes);
	free(watch);
}
