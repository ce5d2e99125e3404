#include "policy/quote.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/text.h"

char *quote_yaml(char *out, size_t size, const char *text)
{
	size_t used = 0;

	out[used++] = '"';
	for (size_t left = strlen(text), length; left > 0; text += length, left -= length) {
		char piece[TEXT_ESCAPED_SIZE(4)];

		length = text_utf8_length(text, left) ?: 1;
		if (*text == '"' || *text == '\\')
			snprintf(piece, sizeof piece, "\\%c", *text);
		else
			text_escape(piece, sizeof piece, text, length);
		if (used + strlen(piece) + 2 > size)
			break;
		used = stpcpy(out + used, piece) - out;
	}
	memcpy(out + used, "\"", 2);
	return out;
}
