#include "nsutil/err.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Joins two texts into the message; either may be the message itself. If they are too long, the
 * middle is cut: the start has what failed, and the end has the cause and the remedy. */
static void join(struct err *e, const char *first, const char *separator, const char *second)
{
	const size_t head = sizeof e->msg / 3, tail = sizeof e->msg - head - sizeof "...";
	char joined[2 * sizeof e->msg + 2];

	snprintf(joined, sizeof joined, "%s%s%s", first, separator, second);
	size_t length = strlen(joined);
	if (length < sizeof e->msg)
		memcpy(e->msg, joined, length + 1);
	else
		snprintf(e->msg, sizeof e->msg, "%.*s...%.*s", (int)head, joined, (int)tail,
			 joined + length - tail);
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
