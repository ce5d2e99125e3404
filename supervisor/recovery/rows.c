#include "supervisor/recovery/rows.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/log.h"
#include "supervisor/volume/secrets/choose.h"

#define PLAN_NEEDS_PLUGIN "it takes the plugin: give --plugin-socket, or its command after --"

static const char *step_name(const struct volume_path *vpath)
{
	static const char *const names[RECOVERY_COUNT] = {
		[RECOVERY_ADOPT] = "adopt",     [RECOVERY_UNSTACK] = "peel",
		[RECOVERY_OWN] = "own",         [RECOVERY_RELEASE] = "release",
		[RECOVERY_REPLACE] = "replace",
	};

	if (vpath->work.planned == RECOVERY_SETUP)
		return request_layouts[vpath_level(vpath)].setup_verb;
	if (vpath->work.planned == RECOVERY_TEARDOWN)
		return request_layouts[vpath_level(vpath)].teardown_verb;
	return names[vpath->work.planned] ? names[vpath->work.planned] : "wait";
}

static const char *reason_to_wait(const struct volume_path *vpath)
{
	switch (vpath->work.planned) {
	case RECOVERY_AWAIT_CALLER:
		if (vpath->record.request.size == 0)
			return "nssup has never seen its request; the orchestrator must ask again";
		return "it may be in use on another node by now; wait for the orchestrator, or "
		       "make sure that it is not and name it to 'nssup recover'";
	case RECOVERY_AWAIT_SECRETS:
		return secrets_reason_to_wait(vpath->volume, vpath);
	case RECOVERY_AWAIT_FORCE:
		if (vpath_health(vpath, vpath_view(vpath)) == MOUNT_FOREIGN)
			return "another filesystem is mounted there; unmount that, or name the "
			       "volume with --force to detach it";
		return "repair its storage; or make sure that no other node uses it, and name it "
		       "with --force, which loses unwritten data";
	case RECOVERY_AWAIT_TARGETS:
		return "it is still published";
	case RECOVERY_AWAIT_PROBE:
		return "it could not be probed; see the log";
	case RECOVERY_AWAIT_CALL:
		return "a call for it is still in progress";
	default:
		return NULL;
	}
}

static const char *kernel_word(const struct volume_path *vpath)
{
	static const char *const words[MOUNT_HEALTH_COUNT] = {
		[MOUNT_MISSING] = "missing", [MOUNT_FOREIGN] = "replaced", [MOUNT_DEAD] = "dead",
		[MOUNT_BROKEN] = "failing",  [MOUNT_FAILING] = "failing",  [MOUNT_HUNG] = "hung",
		[MOUNT_UNKNOWN] = "unknown",
	};
	const struct mount_view *view = vpath_view(vpath);
	enum mount_health health = vpath_health(vpath, view);

	if (health != MOUNT_OK)
		return words[health];
	if (view->count == 0)
		return "unmounted";
	return vpath_has_copies(vpath, view) ? "stacked" : "mounted";
}

void rows_add(struct recovery_rows *rows, const struct volume *volume,
	      const struct volume_path *vpath, const char *step, enum row_result result,
	      const char *reason)
{
	struct recovery_row *row = malloc(sizeof *row);

	if (!row)
		return;
	*row = (struct recovery_row){
		.volume = strdup(volume_label(volume)),
		.path = vpath ? strdup(vpath->path) : NULL,
		.state = vpath ? vpath_state(vpath) : volume_state(volume),
		.kernel = vpath ? kernel_word(vpath) : NULL,
		.step = step,
		.result = result,
		.reason = reason ? strdup(reason) : NULL,
	};
	TAILQ_INSERT_TAIL(rows, row, entry);
}

static void add_path(struct recovery_rows *rows, const struct volume_table *volumes,
		     const struct volume_path *vpath, struct plan_terms terms, bool logged)
{
	const char *reason = reason_to_wait(vpath);
	const struct volume *sharer = terms.forced ? volume_sharing(volumes, vpath) : NULL;
	char note[400] = "";

	if (vpath->work.planned == RECOVERY_NONE) {
		if (vpath->kind != VPATH_SCRATCH)
			rows_add(rows, vpath->volume, vpath, "none", ROW_NONE, NULL);
		return;
	}
	if (!reason && !plan_is_possible(vpath, terms))
		reason = PLAN_NEEDS_PLUGIN;
	if (!reason && sharer)
		snprintf(note, sizeof note,
			 "its filesystem is shared with volume '%.200s', so it is only detached: "
			 "requests that hang are not ended",
			 volume_label(sharer));
	rows_add(rows, vpath->volume, vpath, step_name(vpath), reason ? ROW_WAITING : ROW_PLANNED,
		 *note ? note : reason);
	if (logged)
		log_line(reason ? LOG_LEVEL_WARN : LOG_LEVEL_INFO,
			 "recovery: volume '%s' is %s and %s at '%s': %s",
			 volume_label(vpath->volume), machine_state_name(vpath_state(vpath)),
			 kernel_word(vpath), vpath->path, reason ? reason : step_name(vpath));
}

void rows_add_plan(struct recovery_rows *rows, const struct op *op, struct plan_terms terms,
		   bool logged)
{
	const struct volume *volume = op->volume;
	const char *call = volume_pending_call(volume);
	const struct volume_path *vpath;

	if (call && terms.with_plugin)
		rows_add(rows, volume, NULL, call, ROW_PLANNED, NULL);
	else if (call)
		rows_add(rows, volume, NULL, call, ROW_WAITING, PLAN_NEEDS_PLUGIN);
	else if (TAILQ_EMPTY(&volume->paths))
		rows_add(rows, volume, NULL, "none", ROW_NONE, NULL);
	TAILQ_FOREACH(vpath, &volume->paths, entry)
		add_path(rows, &op->node->volumes, vpath, terms, logged);
}

static bool is_planned_for(const struct recovery_row *row, const struct volume_path *vpath)
{
	return row->result == ROW_PLANNED &&
	       (!vpath || (row->path && strcmp(row->path, vpath->path) == 0));
}

bool rows_plan_for(const struct recovery_rows *rows, const struct volume_path *vpath)
{
	const struct recovery_row *row;

	TAILQ_FOREACH(row, rows, entry)
		if (is_planned_for(row, vpath))
			return true;
	return false;
}

void rows_set_outcome(struct recovery_rows *rows, const struct volume_path *vpath,
		      const struct err *failure)
{
	struct recovery_row *row;

	TAILQ_FOREACH(row, rows, entry) {
		if (!is_planned_for(row, vpath))
			continue;
		row->result = failure ? ROW_FAILED : ROW_DONE;
		free(row->reason);
		row->reason = failure ? strdup(failure->msg) : NULL;
	}
}

bool rows_have(const struct recovery_rows *rows, enum row_result result)
{
	const struct recovery_row *row;

	TAILQ_FOREACH(row, rows, entry)
		if (row->result == result)
			return true;
	return false;
}

void rows_clear(struct recovery_rows *rows)
{
	for (struct recovery_row *row; (row = TAILQ_FIRST(rows));) {
		TAILQ_REMOVE(rows, row, entry);
		free(row->volume);
		free(row->path);
		free(row->reason);
		free(row);
	}
}
