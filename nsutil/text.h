/* text.h: keeps text from outside as text. Pure functions. */
#pragma once

#include <stdbool.h>

#include "nsutil/util.h"

/* Room for text_escape() of `length` bytes, whatever they are. */
#define TEXT_ESCAPED_SIZE(length) (4 * (length) + 1)

/* The length of the well-formed UTF-8 character at the start of `text`, or 0. */
size_t text_utf8_length(const char *text, size_t length);
/* The number of the character for which that has given `length`. */
uint32_t text_code_point(const char *text, size_t length);

/* Copies `length` bytes to `out` as one line of valid UTF-8: control characters and stray bytes
 * become \n, \t, \r or \xNN. Cuts what does not fit. Returns `out`. */
char *text_escape(char *out, size_t size, const char *text, size_t length);
/* Puts one space in place of each line break and the blanks after it; none at the ends. Returns
 * `text`. */
char *text_join_lines(char *text);
/* Writes `text` in double quotes, on one line, cut to fit `size` (3 or more). Returns `out`. */
char *text_quote_yaml(char *out, size_t size, const char *text);
/* Adds to the text in `out`, after `separator` unless that text is empty. Cuts what does not fit.
 */
PRINTF_LIKE(4, 5)
void text_append(char *out, size_t size, const char *separator, const char *fmt, ...);

/* Whether a list that ends with NULL holds that text. */
bool text_is_among(const char *text, const char *const *words);
