#include "supervisor/container/prepare.h"
#include "nsutil/container.h"
#include "supervisor/cli/command.h"

int command_prepare(const struct settings *settings, const struct arguments *arguments,
		    struct err *e)
{
	(void)arguments;
	struct mntns ns;

	if (!settings->pid)
		return err_set(e, ERR_INVALID, 0,
			       "no container to enter; give --pid with one of its processes");
	if (!prepare_is_asked(settings))
		return err_set(e, ERR_INVALID, 0, PREPARE_NOTHING_ASKED);
	if (container_open(&ns, settings->pid, e) < 0)
		return -1;

	int result = prepare_container(&ns, settings, true, e);
	mntns_close(&ns);
	return result;
}
