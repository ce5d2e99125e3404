#include "nsutil/advice.h"

#include <stdbool.h>
#include <string.h>
#include <unistd.h>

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

void advice_add(struct err *e)
{
	const char *advice = advice_for(e->sys);

	if (advice && ends_with_cause(e))
		err_append(e, "%s", advice);
}
