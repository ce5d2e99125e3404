/* deadline.h: a moment on clock_now_ms(), or GRPC_NO_TIMEOUT. Internal. */
#pragma once

#include "proto/grpc/events.h"
#include "proto/grpc/status.h"

static inline int64_t deadline_after(int64_t timeout_ms)
{
	if (timeout_ms < 0 || timeout_ms > INT64_MAX / 2)
		return GRPC_NO_TIMEOUT;
	return clock_now_ms() + timeout_ms;
}

static inline int64_t deadline_remaining(int64_t deadline)
{
	if (deadline == GRPC_NO_TIMEOUT)
		return GRPC_NO_TIMEOUT;

	int64_t remaining = deadline - clock_now_ms();
	return remaining > 0 ? remaining : 0;
}

/* True once the deadline has passed. Until then it sets the timer of `wake`, which libevent clears
 * whenever the event runs. */
static inline bool deadline_watch(int64_t deadline, struct event *wake)
{
	int64_t remaining = deadline_remaining(deadline);

	if (remaining > 0)
		timer_start(wake, remaining);
	return remaining == 0;
}
