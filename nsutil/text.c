#include "nsutil/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

size_t text_utf8_length(const char *text, size_t length)
{
	static const uint32_t smallest[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	const unsigned char *bytes = (const unsigned char *)text;

	if (length == 0)
		return 0;
	if (bytes[0] < 0x80)
		return 1;

	size_t count = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
	if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || count > length)
		return 0;

	for (size_t i = 1; i < count; i++)
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;

	uint32_t point = text_code_point(text, count);
	bool surrogate = point >= 0xd800 && point <= 0xdfff;
	return point < smallest[count] || point > 0x10ffff || surrogate ? 0 : count;
}

uint32_t text_code_point(const char *text, size_t length)
{
	uint32_t point = (unsigned char)text[0] & (length == 1 ? 0x7f : 0xff >> (length + 1));

	for (size_t i = 1; i < length; i++)
		point = point << 6 | (text[i] & 0x3f);
	return point;
}

static bool is_control(const unsigned char *character)
{
	/* Terminals obey U+0080 to U+009F as well. */
	return character[0] < 0x20 || character[0] == 0x7f ||
	       (character[0] == 0xc2 && character[1] < 0xa0);
}

char *text_escape(char *out, size_t size, const char *text, size_t length)
{
	size_t used = 0;

	for (size_t i = 0; i < length;) {
		char piece[8] = "";
		size_t count = text_utf8_length(text + i, length - i);
		unsigned char byte = text[i];

		if (count > 0 && !is_control((const unsigned char *)text + i))
			memcpy(piece, text + i, count);
		else if (byte == '\n' || byte == '\t' || byte == '\r')
			snprintf(piece, sizeof piece, "\\%c",
				 byte == '\n' ? 'n' : (byte == '\t' ? 't' : 'r'));
		else
			count = snprintf(piece, sizeof piece, "\\x%02x", byte) > 0;

		size_t piece_length = strlen(piece);
		if (used + piece_length >= size)
			break;
		memcpy(out + used, piece, piece_length);
		used += piece_length;
		i += count;
	}
	out[used] = '\0';
	return out;
}

char *text_join_lines(char *text)
{
	size_t size = strlen(text) + 1;
	char *out = text;

	for (const char *in = text; *in; in += strspn(in, "\r\n\t ")) {
		size_t length = strcspn(in, "\r\n");

		if (out > text)
			*out++ = ' ';
		memmove(out, in, length);
		out += length;
		in += length;
	}
	memset(out, 0, size - (out - text));
	return text;
}

bool text_is_among(const char *text, const char *const *words)
{
	while (*words && strcmp(text, *words) != 0)
		words++;
	return *words;
}

/* Beyond ASCII: what YAML takes for a line break or refuses, and terminals obey. */
static bool needs_escape(uint32_t point)
{
	return (point >= 0x80 && point < 0xa0) || point == 0x2028 || point == 0x2029 ||
	       point == 0xfeff || point == 0xfffe || point == 0xffff;
}

char *text_quote_yaml(char *out, size_t size, const char *text)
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

void text_append(char *out, size_t size, const char *separator, const char *fmt, ...)
{
	size_t used = strlen(out);
	va_list args;

	if (used > 0 && used + strlen(separator) < size)
		used = stpcpy(out + used, separator) - out;
	va_start(args, fmt);
	vsnprintf(out + used, size - used, fmt, args);
	va_end(args);
}
