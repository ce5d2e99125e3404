#include <stdio.h>

#include "supervisor/api/control/control.h"
#include "supervisor/cli/client.h"
#include "supervisor/cli/command.h"
#include "supervisor/cli/show.h"
#include "supervisor/worker/json.h"

int command_status(const struct settings *settings, const struct arguments *arguments,
		   struct err *e)
{
	json_auto_t *request = json_object();
	json_auto_t *status = ask(settings, arguments, ASK_TO_LOOK, CONTROL_STATUS, request, e);

	if (!status)
		return -1;
	if (!object_flag(status, "running"))
		warn_without_checkpoint(settings);
	if (settings->json) {
		print_json(status);
	} else {
		show_plugin(status, settings->state_dir);
		show_volumes(json_object_get(status, "volumes"));
	}
	return object_flag(status, "healthy") ? 0 : 1;
}
