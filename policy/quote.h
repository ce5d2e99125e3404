/* quote.h: any text as a YAML scalar. */
#pragma once

#include <stddef.h>

/* Writes `text` in double quotes, on one line, cut to fit `size` (3 or more). Returns `out`. */
char *quote_yaml(char *out, size_t size, const char *text);
