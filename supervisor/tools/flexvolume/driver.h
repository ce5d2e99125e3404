/* driver.h: FlexVolume drivers in one directory, as kubelet finds them.
 *
 * VENDOR/DRIVER is the program VENDOR~DRIVER/DRIVER. kubelet watches the directory, and passes over
 * names that begin with a dot, so a new program is written and tried under such a name. */
#pragma once

#include <jansson.h>
#include <limits.h>
#include <stdint.h>

#include "nsutil/err.h"

struct driver_name {
	char dir[NAME_MAX]; /* VENDOR~DRIVER */
	char file[NAME_MAX];
};

/* Takes VENDOR/DRIVER, VENDOR~DRIVER or a bare DRIVER. */
int driver_name_parse(struct driver_name *name, const char *text, struct err *e);

/* Copies `file` into place, creating `dir` if need be, once the copy has answered `init` with
 * success. Whatever happens, kubelet sees either the whole old program or the whole new one. */
int driver_install(const char *dir, const struct driver_name *name, const char *file,
		   int64_t init_timeout_ms, struct err *e);

/* Removes the program, and its directory unless other files are in it. Returns 1, 0 if neither was
 * there, or -1. */
int driver_remove(const char *dir, const struct driver_name *name, struct err *e);

/* Appends {name, path, state} for each driver. Runs none of them. */
int driver_list(const char *dir, json_t *drivers, struct err *e);
