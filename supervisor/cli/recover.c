#include <stdio.h>

#include "supervisor/api/control/control.h"
#include "supervisor/cli/client.h"
#include "supervisor/cli/command.h"
#include "supervisor/cli/show.h"
#include "supervisor/worker/json.h"

static int fill_request(json_t *request, const struct settings *settings,
			const struct arguments *arguments, struct err *e)
{
	if ((settings->forget || settings->force) && arguments->operand_count == 0)
		return err_set(e, ERR_INVALID, 0,
			       "--%s needs the names of the volumes that it is for",
			       settings->forget ? "forget" : "force");
	if (settings->forget && settings->force)
		return err_set(e, ERR_INVALID, 0, "give either --forget or --force, not both");
	if (!request)
		return err_nomem(e);
	if (settings_is_set(settings, "heal"))
		json_object_set_new(request, "heal_workloads",
				    json_boolean(settings->heal == HEAL_WORKLOADS));
	for (char **name = arguments->operands; *name; name++)
		if (ask_add_text(json_object_get(request, "volumes"), NULL, *name, e) < 0)
			return -1;
	return ask_add_secrets(request, settings, e);
}

static json_t *ask_to(enum ask_mode mode, json_t *request, const struct settings *settings,
		      const struct arguments *arguments, struct err *e)
{
	json_object_set_new(request, "dry_run", json_boolean(mode == ASK_TO_LOOK));
	return ask(settings, arguments, mode, CONTROL_RECOVER, request, e);
}

static int restart_plugin(const struct settings *settings, const struct arguments *arguments,
			  struct err *e)
{
	json_auto_t *request = json_object();
	json_auto_t *answer =
		ask(settings, arguments, ASK_TO_LOOK, CONTROL_RESTART_PLUGIN, request, e);

	return answer ? 0 : err_wrap(e, "cannot restart the plugin");
}

int command_recover(const struct settings *settings, const struct arguments *arguments,
		    struct err *e)
{
	json_auto_t *request =
		json_pack("{s:[], s:b, s:b, s:b, s:b}", "volumes", "prune", settings->prune,
			  "forget", settings->forget, "force", settings->force, "has_plugin",
			  arguments->plugin || settings->plugin_socket);
	json_auto_t *plan = NULL;
	json_auto_t *outcome = NULL;

	if (fill_request(request, settings, arguments, e) < 0)
		return -1;
	warn_without_checkpoint(settings);
	if (settings->restart_plugin && !settings->dry_run &&
	    restart_plugin(settings, arguments, e) < 0)
		return -1;
	if (settings->dry_run || !settings->json) {
		if (!(plan = ask_to(ASK_TO_LOOK, request, settings, arguments, e)))
			return -1;
		if (!settings->json)
			show_plan(plan, settings->prune);
		fflush(stdout);
	}
	outcome = settings->dry_run ? json_incref(plan)
				    : ask_to(ASK_TO_ACT, request, settings, arguments, e);
	if (!outcome)
		return -1;
	if (settings->json)
		print_json(outcome);
	else
		show_outcome(plan, outcome);
	return object_flag(outcome, "healthy") ? 0 : 1;
}
