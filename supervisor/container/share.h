/* share.h: the value of --share, HOSTDIR:DIR. */
#pragma once

#include <limits.h>

#include "nsutil/err.h"
#include "supervisor/config/settings.h"

/* Gives both paths clean. A bad value is ERR_INVALID. */
int share_split(const char *text, char host_dir[PATH_MAX], char dir[PATH_MAX], struct err *e);
/* The same, with HOSTDIR's symlinks resolved. */
int share_parse(const char *text, char host_dir[PATH_MAX], char dir[PATH_MAX], struct err *e);

/* Refuses a bad value, and a HOSTDIR that overlaps the resolved `state_dir`, unless that is NULL.
 */
int shares_check_apart(const struct text_list *shares, const char *state_dir, struct err *e);
