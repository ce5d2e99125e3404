/* clock.h: monotonic time and delays, in milliseconds. */
#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

static inline int64_t clock_now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static inline struct timeval clock_timeval(int64_t ms)
{
	return (struct timeval){ .tv_sec = ms / 1000, .tv_usec = ms % 1000 * 1000 };
}

/* The delay that follows `attempts` earlier ones: `first_ms` for 0, and then twice as long each
 * time, up to `longest_ms`. */
static inline int64_t backoff_ms(int64_t first_ms, int64_t longest_ms, unsigned attempts)
{
	return attempts < 63 && first_ms <= longest_ms >> attempts ? first_ms << attempts
								   : longest_ms;
}
