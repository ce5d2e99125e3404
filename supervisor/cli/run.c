#include <stdio.h>
#include <string.h>

#include "nsutil/log.h"
#include "supervisor/cli/command.h"
#include "supervisor/daemon/docker_restart.h"
#include "supervisor/daemon/logfile.h"
#include "supervisor/daemon/supervisor.h"

/* A manifest's "--endpoint=$(CSI_ENDPOINT)" is expanded before nssup sees it. Such a plugin would
 * replace our socket with its own, and run unsupervised. */
static void warn_of_shared_socket(char *const *plugin, const char *listen)
{
	for (size_t i = 1; plugin[i]; i++)
		if (listen[0] == '/' && strstr(plugin[i], listen))
			log_warn("the plugin's argument %zu names '%s', which is nssup's socket; "
				 "if the plugin is to listen there, write {endpoint} instead",
				 i, listen);
}

int command_run(const struct settings *settings, const struct arguments *arguments, struct err *e)
{
	struct supervisor_options options = { .plugin = arguments->plugin,
					      .serve = true,
					      .is_service = true };
	struct settings with_socket = *settings;
	char socket[PATH_MAX];

	if (!arguments->plugin && !(settings->pid && settings->plugin_socket))
		return err_set(e, ERR_INVALID, 0,
			       "no plugin to start; give its command line after '--', or --pid and "
			       "--plugin-socket for one that runs in a container");
	if (settings->log_file && logfile_start(settings->log_file, e) < 0)
		log_warn("going on without --log-file: %s", e->msg);
	if (docker_restart_is_needed(settings->state_dir)) {
		log_info("exiting for Docker to start the plugin again: just after a stop, its "
			 "mounts may not reach the host");
		return 1;
	}
	/* Docker and Podman need no CSI socket. */
	if (!settings->listen && settings->docker_socket) {
		snprintf(socket, sizeof socket, "%s/csi.sock", settings->state_dir);
		with_socket.listen = socket;
		settings = &with_socket;
	}
	if (!settings->listen)
		return err_set(e, ERR_INVALID, 0,
			       "no socket to serve; give --listen, or set CSI_ENDPOINT");
	if (arguments->plugin)
		warn_of_shared_socket(arguments->plugin, settings->listen);

	struct supervisor *s = supervisor_open(settings, &options, e);
	if (!s)
		return -1;

	int status = supervisor_run(s);
	supervisor_close(s);
	return status;
}
