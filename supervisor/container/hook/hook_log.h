/* hook_log.h: the log of a hook's supervisor, which is `log` in the state directory.
 *
 * That disk may be frozen or read-only, so standard error becomes a pipe, and a child process
 * copies it to the file. The child ends when its last writer has. Lines are lost while the pipe is
 * full or the file cannot be written. A full file becomes `log.previous`, as does the last one. */
#pragma once

#include "nsutil/err.h"

/* At exit, the child gets a moment to write the last lines. */
int hook_log_start(int state_dir_fd, struct err *e);
