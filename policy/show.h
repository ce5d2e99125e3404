/* show.h: a resolved profile as one file that extends nothing and means the same. */
#pragma once

#include <stdio.h>

#include "policy/profile.h"

/* A comment gives the file and line of each rule. The caller checks `out` for errors.
 * `extends` is NULL, unless the profile holds only additions to that one. */
int profile_show(const struct profile *profile, const char *extends, FILE *out, struct err *e);
