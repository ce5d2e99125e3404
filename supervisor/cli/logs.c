#include "supervisor/cli/client.h"
#include "supervisor/cli/command.h"
#include "supervisor/daemon/logfile.h"

int command_logs(const struct settings *settings, const struct arguments *arguments, struct err *e)
{
	(void)arguments;
	char path[PATH_MAX];

	if (!settings->docker_plugin && !settings->log_file)
		return err_set(e, ERR_INVALID, 0, "give --docker-plugin NAME or --log-file PATH");
	if (!settings->docker_plugin)
		return logfile_print(settings->log_file, e);
	if (docker_plugin_path(settings->docker_plugin, SWARM_LOG_FILE, path, e) < 0)
		return -1;
	return logfile_print(path, e);
}
