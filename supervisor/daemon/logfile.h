/* logfile.h: keeps what nssup and its plugin print in a file too, for where nothing else does.
 *
 * A child process copies both outputs to the old standard error, unchanged, and to the file, where
 * each line gets the time and is escaped. It ends when its last writer has. A full file becomes
 * PATH.1, which is empty until then. Trouble with the file costs only its lines. */
#pragma once

#include <stdbool.h>

#include "nsutil/err.h"

/* Call it once, before any other descriptor is opened. Makes the file's directory. */
int logfile_start(const char *path, struct err *e);

/* Takes a descriptor from child_start(). At exit, that child gets a moment to copy the last lines.
 */
int logfile_await_at_exit(int copier, struct err *e);

/* Rotation, which the hook's log uses too. Paths are relative to `dir`. Sets errno. */
int logfile_open(int dir, const char *path);
bool logfile_is_full(int fd);
/* Makes the file at `path`, if there is one, the older one. Then open `path` again. */
bool logfile_rotate(int dir, const char *path, const char *older);

/* Writes the older file and then the present one to standard output. */
int logfile_print(const char *path, struct err *e);
