#include "policy/quote.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/text.h"

/* Beyond ASCII: what YAML takes for a line break or refuses, and terminals obey. */
static bool needs_escape(uint32_t point)
{
	return (point >= 0x80 && point < 0xa0) || point == 0x2028 || point == 0x2029 ||
	       point == 0xfeff || point == 0xfffe || point == 0xffff;
}

char *quote_yaml(char *out, size_t size, const char *text)
{
	size_t used = 0;

	out[used++] = '"';
	for (size_t left = strlen(text), length; left > 0; text += length, left -= length) {
		char piece[TEXT_ESCAPED_SIZE(4)];

		length = text_utf8_length(text, left) ?: 1;
		if (*text == '"' || *text == '\\')
			snprintf(piece, sizeof piece, "\\%c", *text);
		else if (length > 1 && needs_escape(text_code_point(text, length)))
			snprintf(piece, sizeof piece, "\\u%04x", text_code_point(text, length));
		else
			text_escape(piece, sizeof piece, text, length);
		if (used + strlen(piece) + 2 > size)
			break;
		used = stpcpy(out + used, piece) - out;
	}
	memcpy(out + used, "\"", 2);
	return out;
}
