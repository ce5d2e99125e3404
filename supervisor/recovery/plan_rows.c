#include <string.h>

#include "nsutil/log.h"
#include "supervisor/recovery/plan.h"
#include "supervisor/report/report.h"
#include "supervisor/volume/managed.h"

#define PLAN_NEEDS_PLUGIN "it takes the plugin: give --plugin-socket, or its command after --"

static const char *step_name(const struct site *site)
{
	static const char *const names[REMEDY_COUNT] = {
		[REMEDY_NONE] = "none", [REMEDY_ADOPT] = "adopt",     [REMEDY_PEEL] = "peel",
		[REMEDY_OWN] = "own",   [REMEDY_RELEASE] = "release", [REMEDY_REPLACE] = "replace",
	};

	if (site->planned == REMEDY_RAISE)
		return request_layouts[site->level].raise_verb;
	if (site->planned == REMEDY_LOWER)
		return request_layouts[site->level].lower_verb;
	return names[site->planned] ? names[site->planned] : "wait";
}

static const char *reason_to_wait(const struct site *site)
{
	switch (site->planned) {
	case REMEDY_AWAIT_CALLER:
		if (site->request.size == 0)
			return "nssup has never seen its request; the orchestrator must ask again";
		return "it may be in use on another node by now; wait for the orchestrator, or "
		       "make sure that it is not and name it to 'nssup recover'";
	case REMEDY_AWAIT_SECRETS:
		return "its secrets were lost when nssup stopped; wait for the orchestrator, or "
		       "give --secrets FILE";
	case REMEDY_AWAIT_FORCE:
		if (site_sight(site, &site->seen->view) == SIGHT_FOREIGN)
			return "another filesystem is mounted there; unmount that, or name the "
			       "volume "
			       "with --force to detach it";
		return "mend its storage; or make sure that no other node uses it, and name it "
		       "with "
		       "--force, which loses unwritten data";
	case REMEDY_AWAIT_TARGETS:
		return "it is still published";
	default:
		return NULL;
	}
}

static const char *kernel_word(const struct site *site)
{
	static const char *const words[SIGHT_COUNT] = { [SIGHT_MISSING] = "missing",
							[SIGHT_FOREIGN] = "replaced",
							[SIGHT_DEAD] = "dead",
							[SIGHT_BROKEN] = "failing",
							[SIGHT_HUNG] = "hung" };
	const struct mount_view *view = &site->seen->view;
	enum sight sight = site_sight(site, view);

	if (sight != SIGHT_OK)
		return words[sight];
	if (view->count == 0)
		return "unmounted";
	return view_has_copies(view) ? "stacked" : "mounted";
}

json_t *plan_volume_row(const struct volume *volume, const char *step, const char *result,
			const char *reason)
{
	json_t *row = json_pack("{s:o, s:n, s:s, s:n, s:s}", "volume",
				report_text(volume_label(volume)), "path", "state",
				machine_state_name(volume_state(volume)), "kernel", "step", step);

	plan_set_result(row, result, reason);
	return row;
}

static json_t *site_row(const struct site *site, struct plan_terms terms)
{
	json_t *row = plan_volume_row(site->volume, step_name(site), "none", NULL);

	json_object_set_new(row, "path", report_text(site->path));
	json_object_set_new(row, "state", json_string(machine_state_name(site_state(site))));
	json_object_set_new(row, "kernel", json_string(kernel_word(site)));
	if (remedy_needs_plugin(site->planned) && !terms.with_plugin)
		plan_set_result(row, "waiting", PLAN_NEEDS_PLUGIN);
	else if (remedy_is_ours(site->planned))
		plan_set_result(row, "planned", NULL);
	else if (site->planned != REMEDY_NONE)
		plan_set_result(row, "waiting", reason_to_wait(site));
	return row;
}

void plan_set_result(json_t *row, const char *result, const char *reason)
{
	json_object_set_new(row, "result", json_string(result));
	json_object_set_new(row, "reason", report_text(reason));
}

bool plan_has_result(json_t *row, const char *result)
{
	const char *its = json_string_value(json_object_get(row, "result"));

	return its && strcmp(its, result) == 0;
}

void plan_add_rows(json_t *rows, const struct volume *volume, struct plan_terms terms, bool logged)
{
	const char *call = volume->managed ? managed_pending_call(volume) : NULL;
	bool with_plugin = terms.with_plugin;
	const struct site *site;

	if (call || TAILQ_EMPTY(&volume->sites))
		json_array_append_new(
			rows,
			plan_volume_row(volume, call ? call : "none",
					!call ? "none" : (with_plugin ? "planned" : "waiting"),
					call && !with_plugin ? PLAN_NEEDS_PLUGIN : NULL));
	TAILQ_FOREACH(site, &volume->sites, entry) {
		if (site->stands_for && site->planned == REMEDY_NONE)
			continue;

		json_t *row = site_row(site, terms);
		const char *reason = json_string_value(json_object_get(row, "reason"));

		if (site->planned != REMEDY_NONE && row && logged)
			log_line(reason ? LOG_LEVEL_WARN : LOG_LEVEL_INFO,
				 "recovery: volume '%s' is %s and %s at '%s': %s",
				 volume_label(volume),
				 json_string_value(json_object_get(row, "state")),
				 json_string_value(json_object_get(row, "kernel")), site->path,
				 reason ? reason : json_string_value(json_object_get(row, "step")));
		json_array_append_new(rows, row);
	}
}
