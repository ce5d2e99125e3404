#include "supervisor/plugin/stop.h"

#include <signal.h>
#include <sys/param.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"
#include "proto/grpc/events.h"
#include "supervisor/plugin/process.h"

/* For a killed plugin to be reaped and for us to exit, before the time is up. */
enum {
	KILL_MARGIN_MS = 500
};

enum stop_phase {
	RUNNING,
	REQUESTED,
	DRAINING,
	TERMINATING,
	KILLING
};

struct stop {
	struct event *step;
	struct plugin_process *process;
	enum stop_phase phase;
	int64_t timeout_ms, began_at;
	unsigned work;
	bool plugin_finished;
};

/* When a phase must end, counted from the start of the stop. */
static int64_t phase_limit_ms(const struct stop *stop)
{
	int64_t margin = MIN(KILL_MARGIN_MS, stop->timeout_ms / 10);

	switch (stop->phase) {
	case DRAINING:
		return stop->timeout_ms / 4 * 3;
	case TERMINATING:
		return stop->timeout_ms - margin;
	default:
		return stop->timeout_ms - margin / 2;
	}
}

static bool plugin_is_gone(const struct stop *stop)
{
	return !stop->process || stop->plugin_finished;
}

/* True, with the timer set, if the phase has something to wait for and time left. */
static bool keep_waiting(struct stop *stop)
{
	bool done = stop->phase == DRAINING ? stop->work == 0 : plugin_is_gone(stop);
	int64_t left = stop->began_at + phase_limit_ms(stop) - clock_now_ms();

	return !done && left > 0 && timer_start(stop->step, left) == 0;
}

static void step(int fd, short what, void *arg)
{
	struct stop *stop = arg;

	(void)fd;
	(void)what;
	if (stop->phase == REQUESTED) {
		stop->phase = DRAINING;
		if (stop->process)
			process_end_restarts(stop->process);
	}
	while (!keep_waiting(stop)) {
		if (stop->phase == DRAINING && stop->work > 0)
			log_warn("no time is left to wait for the calls in progress");
		if (stop->phase == KILLING || plugin_is_gone(stop)) {
			event_base_loopexit(event_get_base(stop->step), NULL);
			return;
		}
		stop->phase++;
		if (stop->phase == KILLING)
			log_warn("the plugin has not ended within --stop-timeout; killing it");
		process_stop(stop->process, stop->phase == KILLING ? SIGKILL : SIGTERM);
	}
}

static void step_soon(struct stop *stop)
{
	if (stop_has_begun(stop))
		event_active(stop->step, EV_TIMEOUT, 0);
}

struct stop *stop_new(struct event_base *base, int64_t timeout_ms, struct err *e)
{
	struct stop *stop = calloc(1, sizeof *stop);

	if (stop)
		stop->step = evtimer_new(base, step, stop);
	if (!stop || !stop->step) {
		free(stop);
		return err_nomem_null(e);
	}
	stop->timeout_ms = timeout_ms;
	return stop;
}

void stop_free(struct stop *stop)
{
	if (stop)
		event_free(stop->step);
	free(stop);
}

void stop_work_begin(struct stop *stop)
{
	stop->work++;
}

void stop_work_end(struct stop *stop)
{
	if (--stop->work == 0)
		step_soon(stop);
}

bool stop_has_begun(const struct stop *stop)
{
	return stop->phase != RUNNING;
}

void stop_begin(struct stop *stop, struct plugin_process *process)
{
	stop->phase = REQUESTED;
	stop->process = process;
	stop->began_at = clock_now_ms();
	step_soon(stop);
}

void stop_plugin_finished(struct stop *stop)
{
	stop->plugin_finished = true;
	step_soon(stop);
}
