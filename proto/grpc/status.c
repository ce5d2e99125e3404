#include "proto/grpc/status.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "nsutil/text.h"

#define DIGITS "0123456789"

enum {
	TIMEOUT_DIGITS = 8,
	TIMEOUT_MAX = 99999999,
	ESCAPE_LENGTH = 3
};

/* From fine to coarse. One unit is ms/per milliseconds. */
static const struct {
	char letter;
	int64_t ms, per;
} units[] = {
	{ 'n', 1, 1000000 }, { 'u', 1, 1000 },  { 'm', 1, 1 },
	{ 'S', 1000, 1 },    { 'M', 60000, 1 }, { 'H', 3600000, 1 },
};

const char *grpc_code_name(enum grpc_code code)
{
	static const char *const names[GRPC_CODE_COUNT] = {
		[GRPC_OK] = "OK",
		[GRPC_CANCELLED] = "CANCELLED",
		[GRPC_UNKNOWN] = "UNKNOWN",
		[GRPC_INVALID_ARGUMENT] = "INVALID_ARGUMENT",
		[GRPC_DEADLINE_EXCEEDED] = "DEADLINE_EXCEEDED",
		[GRPC_NOT_FOUND] = "NOT_FOUND",
		[GRPC_ALREADY_EXISTS] = "ALREADY_EXISTS",
		[GRPC_PERMISSION_DENIED] = "PERMISSION_DENIED",
		[GRPC_RESOURCE_EXHAUSTED] = "RESOURCE_EXHAUSTED",
		[GRPC_FAILED_PRECONDITION] = "FAILED_PRECONDITION",
		[GRPC_ABORTED] = "ABORTED",
		[GRPC_OUT_OF_RANGE] = "OUT_OF_RANGE",
		[GRPC_UNIMPLEMENTED] = "UNIMPLEMENTED",
		[GRPC_INTERNAL] = "INTERNAL",
		[GRPC_UNAVAILABLE] = "UNAVAILABLE",
		[GRPC_DATA_LOSS] = "DATA_LOSS",
		[GRPC_UNAUTHENTICATED] = "UNAUTHENTICATED",
	};

	return names[(unsigned)code < GRPC_CODE_COUNT ? code : GRPC_UNKNOWN];
}

enum grpc_code grpc_code_of_err(enum err_kind kind)
{
	static const enum grpc_code codes[ERR_KIND_COUNT] = {
		[ERR_INTERNAL] = GRPC_INTERNAL,         [ERR_INVALID] = GRPC_INVALID_ARGUMENT,
		[ERR_NO_VOLUME] = GRPC_NOT_FOUND,       [ERR_CONFLICT] = GRPC_ALREADY_EXISTS,
		[ERR_STATE] = GRPC_FAILED_PRECONDITION, [ERR_PENDING] = GRPC_UNAVAILABLE,
		[ERR_PLUGIN_DOWN] = GRPC_UNAVAILABLE,   [ERR_NO_SPACE] = GRPC_RESOURCE_EXHAUSTED,
	};

	return (unsigned)kind < ERR_KIND_COUNT ? codes[kind] : GRPC_INTERNAL;
}

enum grpc_code grpc_code_parse(const char *value)
{
	size_t digits = strspn(value, DIGITS);
	unsigned long code = strtoul(value, NULL, 10);

	return digits && !value[digits] && code < GRPC_CODE_COUNT ? code : GRPC_UNKNOWN;
}

void grpc_text_encode(char *out, size_t size, const char *text)
{
	size_t length = strlen(text);
	size_t used = 0;

	for (size_t i = 0; i < length;) {
		unsigned char first = text[i];
		size_t count = text_utf8_length(text + i, length - i);
		/* HTTP/2 forbids a space at either end of a value, and the end may be a cut. */
		bool at_edge = i == 0 || i + 1 == length || size - used <= 6 * ESCAPE_LENGTH;
		bool plain = first == ' ' ? !at_edge : first > ' ' && first < 0x7f && first != '%';

		count = count ? count : 1;
		if (used + (plain ? 1 : count * ESCAPE_LENGTH) >= size)
			break;
		if (plain)
			out[used++] = text[i++];
		for (; !plain && count; count--)
			used += snprintf(out + used, size - used, "%%%02X",
					 (unsigned char)text[i++]);
	}
	out[used] = '\0';
}

void grpc_text_decode(char *text)
{
	char *out = text;

	while (*text) {
		long byte = 0;

		if (text[0] == '%' && isxdigit((unsigned char)text[1]) &&
		    isxdigit((unsigned char)text[2]))
			byte = strtol((char[]){ text[1], text[2], '\0' }, NULL, 16);
		*out++ = byte ? (char)byte : *text;
		text += byte ? ESCAPE_LENGTH : 1;
	}
	*out = '\0';
}

bool grpc_timeout_parse(const char *value, int64_t *ms)
{
	size_t digits = strspn(value, DIGITS);

	if (digits == 0 || digits > TIMEOUT_DIGITS || strlen(value) != digits + 1)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
		if (units[i].letter == value[digits]) {
			*ms = (strtoll(value, NULL, 10) * units[i].ms + units[i].per - 1) /
			      units[i].per;
			return true;
		}
	}
	return false;
}

void grpc_timeout_format(char out[GRPC_TIMEOUT_SIZE], int64_t ms)
{
	size_t i = 0;

	while (units[i].per > 1 || (ms / units[i].ms > TIMEOUT_MAX && i + 1 < ARRAY_SIZE(units)))
		i++;

	int64_t count = ms / units[i].ms;
	snprintf(out, GRPC_TIMEOUT_SIZE, "%" PRId64 "%c", count > TIMEOUT_MAX ? TIMEOUT_MAX : count,
		 units[i].letter);
}
