/* stop.h: the steps of a stop, and their share of its time.
 *
 * Calls and work in progress get three quarters of the time. Then the plugin gets SIGTERM, and
 * shortly before the end SIGKILL. The loop ends when the plugin has gone or the time is up. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <stdint.h>

#include "nsutil/err.h"

struct stop;
struct plugin_process;

struct stop *stop_new(struct event_base *base, int64_t timeout_ms, struct err *e);
void stop_free(struct stop *stop);

/* Brackets anything that a stop should wait for, such as a call that outlived its caller. The
 * count is looked at from the loop, so one piece of work may end just before the next begins. */
void stop_work_begin(struct stop *stop);
void stop_work_end(struct stop *stop);

/* True once a stop has been asked for: start nothing that nobody waits for. */
bool stop_has_begun(const struct stop *stop);

/* The rest is for the supervisor. `process` is NULL if there is none to end. */
void stop_begin(struct stop *stop, struct plugin_process *process);
void stop_plugin_finished(struct stop *stop);
