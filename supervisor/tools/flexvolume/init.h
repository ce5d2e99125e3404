/* init.h: a FlexVolume driver's `init` call, checked as kubelet checks it. */
#pragma once

#include <stdint.h>

#include "nsutil/err.h"

/* Succeeds if the program exits with 0, and its standard output and error together are one JSON
 * object whose status is "Success". */
int driver_call_init(const char *program, int64_t timeout_ms, struct err *e);
