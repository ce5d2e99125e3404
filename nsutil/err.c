#include "nsutil/err.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Joins two texts into the message. If they are too long, the first is cut: the second has the
 * cause or the remedy. Either may be the message itself. */
static void join(struct err *e, const char *first, const char *separator, const char *second)
{
	char joined[sizeof e->msg];
	int second_length = (int)strnlen(second, sizeof joined * 3 / 4);
	int room = (int)sizeof joined - second_length - (int)strlen(separator) - (int)sizeof "...";
	const char *cut = strlen(first) > (size_t)room ? "..." : "";

	if (snprintf(joined, sizeof joined, "%.*s%s%s%.*s", room, first, cut, separator,
		     second_length, second) >= 0)
		memcpy(e->msg, joined, strlen(joined) + 1);
}

void err_fill(struct err *e, enum err_kind kind, int sys, const char *fmt, ...)
{
	char text[sizeof e->msg];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof text, fmt, args);
	va_end(args);
	e->kind = kind;
	e->sys = sys;
	join(e, text, sys ? ": " : "", sys ? strerror(sys) : "");
}

void err_prepend(struct err *e, const char *fmt, ...)
{
	char context[sizeof e->msg];
	va_list args;

	va_start(args, fmt);
	vsnprintf(context, sizeof context, fmt, args);
	va_end(args);
	join(e, context, ": ", e->msg);
}

void err_append(struct err *e, const char *fmt, ...)
{
	char remedy[sizeof e->msg];
	va_list args;

	va_start(args, fmt);
	vsnprintf(remedy, sizeof remedy, fmt, args);
	va_end(args);
	join(e, e->msg, "; ", remedy);
}

int err_exit_status(const struct err *e)
{
	return e->kind == ERR_INVALID ? 2 : 1;
}
