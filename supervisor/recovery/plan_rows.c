#include <string.h>

#include "nsutil/log.h"
#include "supervisor/recovery/plan.h"
#include "supervisor/volume/managed.h"
#include "supervisor/worker/json.h"

#define PLAN_NEEDS_PLUGIN "it takes the plugin: give --plugin-socket, or its command after --"

static const char *step_name(const struct volume_path *vpath)
{
	static const char *const names[RECOVERY_COUNT] = {
		[RECOVERY_NONE] = "none",       [RECOVERY_ADOPT] = "adopt",
		[RECOVERY_UNSTACK] = "peel",    [RECOVERY_OWN] = "own",
		[RECOVERY_RELEASE] = "release", [RECOVERY_REPLACE] = "replace",
	};

	if (vpath->planned == RECOVERY_SETUP)
		return request_layouts[vpath->level].setup_verb;
	if (vpath->planned == RECOVERY_TEARDOWN)
		return request_layouts[vpath->level].teardown_verb;
	return names[vpath->planned] ? names[vpath->planned] : "wait";
}

static const char *reason_to_wait(const struct volume_path *vpath)
{
	switch (vpath->planned) {
	case RECOVERY_AWAIT_CALLER:
		if (vpath->request.size == 0)
			return "nssup has never seen its request; the orchestrator must ask again";
		return "it may be in use on another node by now; wait for the orchestrator, or "
		       "make sure that it is not and name it to 'nssup recover'";
	case RECOVERY_AWAIT_SECRETS:
		return "its secrets were lost when nssup stopped; wait for the orchestrator, or "
		       "give --secrets FILE";
	case RECOVERY_AWAIT_FORCE:
		if (vpath_health(vpath, &vpath->seen->view) == MOUNT_FOREIGN)
			return "another filesystem is mounted there; unmount that, or name the "
			       "volume "
			       "with --force to detach it";
		return "mend its storage; or make sure that no other node uses it, and name it "
		       "with "
		       "--force, which loses unwritten data";
	case RECOVERY_AWAIT_TARGETS:
		return "it is still published";
	default:
		return NULL;
	}
}

static const char *kernel_word(const struct volume_path *vpath)
{
	static const char *const words[MOUNT_HEALTH_COUNT] = { [MOUNT_MISSING] = "missing",
							       [MOUNT_FOREIGN] = "replaced",
							       [MOUNT_DEAD] = "dead",
							       [MOUNT_BROKEN] = "failing",
							       [MOUNT_HUNG] = "hung" };
	const struct mount_view *view = &vpath->seen->view;
	enum mount_health health = vpath_health(vpath, view);

	if (health != MOUNT_OK)
		return words[health];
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

static json_t *vpath_row(const struct volume_path *vpath, struct plan_terms terms)
{
	json_t *row = plan_volume_row(vpath->volume, step_name(vpath), "none", NULL);

	json_object_set_new(row, "path", report_text(vpath->path));
	json_object_set_new(row, "state", json_string(machine_state_name(vpath_state(vpath))));
	json_object_set_new(row, "kernel", json_string(kernel_word(vpath)));
	if (recovery_action_needs_plugin(vpath->planned) && !terms.with_plugin)
		plan_set_result(row, "waiting", PLAN_NEEDS_PLUGIN);
	else if (recovery_action_is_ours(vpath->planned))
		plan_set_result(row, "planned", NULL);
	else if (vpath->planned != RECOVERY_NONE)
		plan_set_result(row, "waiting", reason_to_wait(vpath));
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
	const struct volume_path *vpath;

	if (call || TAILQ_EMPTY(&volume->paths))
		json_array_append_new(
			rows,
			plan_volume_row(volume, call ? call : "none",
					!call ? "none" : (with_plugin ? "planned" : "waiting"),
					call && !with_plugin ? PLAN_NEEDS_PLUGIN : NULL));
	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		if (vpath->stands_for && vpath->planned == RECOVERY_NONE)
			continue;

		json_t *row = vpath_row(vpath, terms);
		const char *reason = json_string_value(json_object_get(row, "reason"));

		if (vpath->planned != RECOVERY_NONE && row && logged)
			log_line(reason ? LOG_LEVEL_WARN : LOG_LEVEL_INFO,
				 "recovery: volume '%s' is %s and %s at '%s': %s",
				 volume_label(volume),
				 json_string_value(json_object_get(row, "state")),
				 json_string_value(json_object_get(row, "kernel")), vpath->path,
				 reason ? reason : json_string_value(json_object_get(row, "step")));
		json_array_append_new(rows, row);
	}
}
