/* logfile.h: keeps what nssup and its plugin print in a file too, for where nothing else does.
 *
 * A child process copies both outputs to the old standard error, unchanged, and to the file, where
 * each line gets the time and is escaped. It ends when its last writer has. A full file becomes
 * PATH.1, which is empty until then. Trouble with the file costs only its lines. */
#pragma once

#include "nsutil/err.h"

enum {
	LOGFILE_FILE_LIMIT = 4 << 20
};

/* Call it once, before any other descriptor is opened. Makes the file's directory. */
int logfile_start(const char *path, struct err *e);

/* Writes the older file and then the present one to standard output. */
int logfile_print(const char *path, struct err *e);
