/* value.h: turns an option's text into its value. Pure functions.
 *
 * Each returns 0, or -1 with an ERR_INVALID that quotes the text and says what is expected. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "nsutil/err.h"

/* true, yes, on or 1; false, no, off or 0. */
int value_flag(const char *text, bool *flag, struct err *e);

/* The position, from 0, of `text` in "one|two|three". */
int value_choice(const char *text, const char *choices, int *index, struct err *e);

/* 500ms, 1.5s, 1h30m, or a bare number of seconds. At most a week. */
int value_duration(const char *text, int64_t *ms, struct err *e);

/* Bytes, or a number with K, M, G, T or P (powers of 1000) or Ki to Pi (of 1024). */
int value_size(const char *text, int64_t *bytes, struct err *e);

/* Points *path at the path within PATH, unix:PATH or unix://PATH. */
int value_socket(const char *text, const char **path, struct err *e);

int value_pid(const char *text, pid_t *pid, struct err *e);

enum {
	FS_TYPE_SIZE = 32
};

/* The name of a filesystem, put in lower case. Plugins make a program's name of it. */
int value_fs_type(const char *text, char type[FS_TYPE_SIZE], struct err *e);
