#include "supervisor/keeper/keeper.h"
#include "supervisor/cli/command.h"

int command_keeper(const struct settings *settings, const struct arguments *arguments,
		   struct err *e)
{
	(void)arguments;
	if (!settings->keeper_socket)
		return err_set(e, ERR_INVALID, 0, "no socket to serve; give --keeper-socket PATH");
	return keeper_serve(settings->keeper_socket, e);
}
