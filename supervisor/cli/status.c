#include <stdio.h>
#include <unistd.h>

#include "supervisor/api/control/control.h"
#include "supervisor/cli/client.h"
#include "supervisor/cli/command.h"
#include "supervisor/cli/show.h"
#include "supervisor/state/checkpoint/store.h"
#include "supervisor/worker/json.h"

/* A directory that nothing has used looks just like a healthy node with no volumes. */
static void warn_if_unused(const char *state_dir)
{
	char path[PATH_MAX + sizeof STORE_NAME];

	snprintf(path, sizeof path, "%s/" STORE_NAME, state_dir);
	if (access(path, F_OK) < 0 && errno == ENOENT)
		log_warn("'%s' holds no checkpoint; give the driver's --state-dir, or "
			 "--docker-plugin NAME",
			 state_dir);
}

int command_status(const struct settings *settings, const struct arguments *arguments,
		   struct err *e)
{
	json_auto_t *request = json_object();
	json_auto_t *status = ask(settings, arguments, ASK_TO_LOOK, CONTROL_STATUS, request, e);

	if (!status)
		return -1;
	if (!object_flag(status, "running") && !settings->docker_plugin)
		warn_if_unused(settings->state_dir);
	if (settings->json) {
		print_json(status);
	} else {
		show_plugin(status, settings->state_dir);
		show_volumes(json_object_get(status, "volumes"));
	}
	return object_flag(status, "healthy") ? 0 : 1;
}
