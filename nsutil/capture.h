/* capture.h: runs work that may hang in a child process, and collects what it writes.
 *
 * The child has a session of its own, and /dev/null for its standard descriptors, so that even if
 * it cannot be killed it keeps nobody waiting on the caller's output. For a process with one
 * thread and no other reaper. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "nsutil/err.h"

struct capture {
	/* Writes to `out`, which is close-on-exec, and returns the child's exit status. */
	int (*work)(int out, void *arg);
	void *arg;
	int64_t timeout_ms;
	bool renew;   /* the time starts again with every write */
	size_t limit; /* of the output, in bytes */
};

/* Returns the output followed by a NUL, which the caller frees, with its size and the status as
 * from waitpid(). When the time is up the error is ERR_PENDING. On any failure the child's process
 * group is killed, and not waited for. */
char *capture_run(const struct capture *capture, size_t *size, int *status, struct err *e);
