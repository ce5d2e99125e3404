/* share.h: the value of --share, HOSTDIR:DIR. */
#pragma once

#include <limits.h>

#include "nsutil/err.h"

/* Gives both paths clean. A bad value is ERR_INVALID. */
int share_split(const char *text, char host_dir[PATH_MAX], char dir[PATH_MAX], struct err *e);
/* The same, with HOSTDIR's symlinks resolved. */
int share_parse(const char *text, char host_dir[PATH_MAX], char dir[PATH_MAX], struct err *e);
