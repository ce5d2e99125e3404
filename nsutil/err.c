#include "nsutil/err.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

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

bool err_is_temporary(const struct err *e)
{
	return e->kind == ERR_PENDING || e->sys == EAGAIN || e->sys == ENOMEM || e->sys == EMFILE ||
	       e->sys == ENFILE || e->sys == EINTR;
}

int err_exit_status(const struct err *e)
{
	return e->kind == ERR_INVALID ? 2 : 1;
}

static const char *advice_for(int sys)
{
	switch (sys) {
	case EACCES:
	case EPERM:
		return geteuid() != 0 ? "run nssup as root"
				      : "'nssup doctor' shows whether a capability is missing";
	case ENOENT:
		return "check the path, and that its directory exists";
	case EISDIR:
	case ELOOP:
	case ENAMETOOLONG:
	case ENOTDIR:
		return "check the path";
	case EEXIST:
		return "move that away, or give another name";
	case EROFS:
		return "use a place that can be written";
	case EDQUOT:
	case ENOSPC:
		return "free some space there";
	case EMFILE:
		return "raise nssup's limit on open files";
	case ENOMEM:
		return "free some memory, or raise nssup's limit";
	case EBUSY:
		return "end what uses it";
	case ECONNREFUSED:
		return "start the program that listens there";
	case ENOSYS:
		return "'nssup doctor' shows what the kernel lacks or a filter refuses";
	case EIO:
	case ENOTCONN:
	case ESTALE:
		return "check the storage, and the kernel's log";
	default:
		return NULL;
	}
}

static bool ends_with_cause(const struct err *e)
{
	const char *cause = strerror(e->sys);
	size_t length = strlen(e->msg), tail = strlen(cause);

	return length >= tail && strcmp(e->msg + length - tail, cause) == 0;
}

void err_add_advice(struct err *e)
{
	const char *advice = advice_for(e->sys);

	if (advice && ends_with_cause(e))
		err_append(e, "%s", advice);
}
