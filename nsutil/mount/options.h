/* options.h: lists of mount options, as mount(8) has them: a comma in quotes is part of a value. */
#pragma once

#include <stddef.h>

/* Returns the next option, with its length and without the spaces around it, and moves *rest past
 * it. NULL if there is none: *rest is then empty, or else what is no option, such as an open
 * quote. */
const char *mount_options_next(const char **rest, size_t *length);
