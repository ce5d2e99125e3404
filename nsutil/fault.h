/* fault.h: named points at which a test can stop the process or fail an operation.
 *
 * Release builds compile them out. In other builds, when NSSUP_FAULT_SOCKET names an abstract
 * Unix stream socket, each point connects to it, sends "crash NAME\n" or "error NAME\n" and waits
 * for one byte: the errno to fail with, or 0. The test may kill any process before it answers. */
#pragma once

#include <stdbool.h>

#ifdef NSSUP_FAULT_POINTS

bool fault_point(const char *kind, const char *name);

/* Stands on both sides of every lasting effect. */
#define CRASH_POINT(name) ((void)fault_point("crash", name))
/* True, with errno set, if the operation that follows is to fail. */
#define FAULT_INJECTED(name) fault_point("error", name)

#else

#define CRASH_POINT(name) ((void)(name))
#define FAULT_INJECTED(name) ((void)(name), false)

#endif
