#include <stdio.h>

#include "supervisor/client/ask.h"
#include "supervisor/cmd/command.h"
#include "supervisor/control/control.h"
#include "supervisor/report/json.h"
#include "supervisor/report/show.h"

int command_status(const struct settings *settings, const struct arguments *arguments,
		   struct err *e)
{
	json_auto_t *request = json_object();
	json_auto_t *status = ask(settings, arguments, ASK_TO_LOOK, CONTROL_STATUS, request, e);

	if (!status)
		return -1;
	if (settings->json) {
		print_json(status);
	} else {
		show_plugin(status, settings->state_dir);
		show_volumes(json_object_get(status, "volumes"));
	}
	return json_is_true(json_object_get(status, "healthy")) ? 0 : 1;
}
