/* files.h: the files of a configuration directory, in the order in which Kubernetes reads them. */
#pragma once

#include "nsutil/err.h"

typedef int file_visitor(const char *path, void *arg, struct err *e);

enum files_kind {
	FILES_REGULAR,
	FILES_RECURSIVE, /* regular files, in subdirectories too */
	FILES_DIRECTORIES
};

/* Visits the files whose names match the fnmatch() pattern, by name, and stops at a failure. A
 * directory that is missing is empty. */
int files_each(const char *dir, const char *pattern, enum files_kind kind, file_visitor *visit,
	       void *arg, struct err *e);
