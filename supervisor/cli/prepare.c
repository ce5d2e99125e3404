#include "supervisor/container/prepare.h"
#include "nsutil/container.h"
#include "supervisor/cli/command.h"

int command_prepare(const struct settings *settings, const struct arguments *arguments,
		    struct err *e)
{
	(void)arguments;
	AUTO_MNTNS struct mntns ns = MNTNS_CLOSED;

	if (!settings->pid)
		return err_set(e, ERR_INVALID, 0,
			       "no container to enter; give --pid with one of its processes");
	if (!prepare_is_asked(settings))
		return err_set(e, ERR_INVALID, 0, PREPARE_NOTHING_ASKED);
	if (container_open(&ns, settings->pid, e) < 0)
		return -1;
	return prepare_container(&ns, settings, true, e);
}
