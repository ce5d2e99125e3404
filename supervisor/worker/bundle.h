/* bundle.h: nssup with its own loader and libraries, which runs from any directory of any image.
 *
 *   nssup            a static launcher (scripts/launcher.c), which executes the next two
 *   lib/ld.so        the loader, told to look only beside the program
 *   lib/nssup        the program
 *   lib/lib*.so.*    its libraries
 *   licenses/        their terms
 *
 * The image's loader settings are meant for the plugin, so the launcher hides them behind a
 * prefix, and the program puts them back. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <string.h>

#include "nsutil/err.h"

#define BUNDLE_LAUNCHER "nssup"
#define BUNDLE_LOADER "lib/ld.so"
#define BUNDLE_PROGRAM "lib/nssup"
#define BUNDLE_VARIABLE "_NSSUP_LAUNCHER"
#define BUNDLE_HIDDEN_PREFIX "_NSSUP_HIDDEN_"

/* Whether an entry of the environment steers the loader. */
static inline bool bundle_hides(const char *entry)
{
	return strncmp(entry, "LD_", strlen("LD_")) == 0 ||
	       strncmp(entry, "GLIBC_TUNABLES=", strlen("GLIBC_TUNABLES=")) == 0;
}

/* Takes the launcher's traces out of the environment. Call it first in main(). */
void bundle_init(void);

/* What to execute for another nssup. In a bundle /proc/self/exe is only the loader. */
const char *bundle_self(void);

bool bundle_is_running(void);
/* The file that the program was loaded from, in a bundle or not. */
void bundle_program(char path[PATH_MAX]);

/* Finds the bundle that is running, or else the one that `make dist` put beside the program, or
 * the one in PREFIX/lib/nssup if the program is in PREFIX/bin. */
int bundle_find(char dir[PATH_MAX], struct err *e);

/* Copies that bundle to `path`, which is made if need be. Each file is replaced at once, so it
 * may be repeated, and done over a bundle that is in use. */
int bundle_copy(int dir_fd, const char *path, struct err *e);
