/* backoff.h: exponential back-off. */
#pragma once

#include <stdint.h>

/* The delay that follows `attempts` earlier ones: `first_ms` for 0, and then twice as long each
 * time, up to `longest_ms`. */
static inline int64_t backoff_ms(int64_t first_ms, int64_t longest_ms, unsigned attempts)
{
	return attempts < 63 && first_ms <= longest_ms >> attempts ? first_ms << attempts
								   : longest_ms;
}
