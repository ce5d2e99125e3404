/* signals.h: signals as events of the loop, through a signalfd. There are no handlers. */
#pragma once

#include <event2/event.h>
#include <signal.h>

#include "nsutil/err.h"

struct signals;

typedef void signal_fn(void *arg, int number);

/* Blocks `set` for good, and calls `received` from the loop for each signal of it. Call it
 * before any thread starts. */
struct signals *signals_new(struct event_base *base, const sigset_t *set, signal_fn *received,
			    void *arg, struct err *e);
void signals_free(struct signals *signals);

/* Unblocks every signal and gives it its default action. For a child process after fork(). */
void signals_reset(void);
