/* files.h: the files of a configuration directory, in the order in which Kubernetes reads them. */
#pragma once

#include <stdbool.h>

#include "nsutil/err.h"

typedef int file_visitor(const char *path, void *arg, struct err *e);

/* Visits the regular files whose names match the fnmatch() pattern, by name, and stops at a
 * failure. With `deep`, subdirectories count too. A directory that is missing is empty. */
int files_each(const char *dir, const char *pattern, bool deep, file_visitor *visit, void *arg,
	       struct err *e);
