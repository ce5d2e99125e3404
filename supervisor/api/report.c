#include "supervisor/api/report.h"

#include <stdio.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "supervisor/volume/call.h"
#include "supervisor/volume/managed/describe.h"
#include "supervisor/volume/secrets/choose.h"
#include "supervisor/volume/walk.h"

struct paths_report {
	bool needs_secrets, ephemeral, block;
	json_t *paths, *staging_paths, *target_paths;
};

static json_t *report_mounts(const struct volume_path *vpath, const struct mount_view *view)
{
	json_t *mounts = json_array();

	for (const struct mount_stack *stack = view->stacks; stack < view->stacks + view->count;
	     stack++) {
		char path[PATH_MAX + sizeof stack->below], device[32];

		snprintf(path, sizeof path, "%s%s", vpath->path, stack->below);
		snprintf(device, sizeof device, "%u:%u", major(stack->top.device),
			 minor(stack->top.device));
		json_array_append_new(mounts, json_pack("{s:o, s:o, s:s, s:b, s:i}", "path",
							report_text(path), "fs_type",
							report_text(stack->top.fs_type), "device",
							device, "read_only", stack->top.read_only,
							"layers", (int)stack->layers));
	}
	return mounts;
}

static json_t *report_ownership(const struct volume_path *vpath, const struct mount_view *view)
{
	const struct own_counts *counts = walk_progress(vpath->volume, vpath->path);

	if (vpath->record.ownership == OWNERSHIP_SETTLED && !vpath_has_lost_map(vpath, view))
		return json_null();
	return json_pack("{s:b, s:I, s:I}", "running", counts != NULL, "seen",
			 (json_int_t)(counts ? counts->seen : 0), "changed",
			 (json_int_t)(counts ? counts->changed : 0));
}

static const char *report_method(const struct volume_path *vpath)
{
	if (vpath_is_mapped(vpath))
		return own_method_name(OWN_METHOD_MAP);
	if (ownership_spec_is_empty(&vpath->record.ownership_spec))
		return NULL;
	return own_method_name(OWN_METHOD_WALK);
}

static json_t *report_swap(struct id_swap swap)
{
	if (swap.on_disk == swap.shown)
		return json_null();
	return json_pack("{s:I, s:I}", "on_disk", (json_int_t)swap.on_disk, "shown",
			 (json_int_t)swap.shown);
}

/* Takes `report`. */
static json_t *with_diagnosis(json_t *report, struct diagnosis found)
{
	json_auto_t *more =
		json_pack("{s:s, s:s?, s:s?, s:s?}", "health", health_name(found.health), "cause",
			  found.cause, "description", found.description, "remedy", found.remedy);

	if (json_object_update(report, more) == 0)
		return report;
	json_decref(report);
	return NULL;
}

static json_t *report_users(const struct mount_users *users)
{
	json_t *list = json_array();

	for (unsigned i = 0; users && i < users->count; i++) {
		const struct mount_user *user = &users->list[i];

		json_array_append_new(list, json_pack("{s:i, s:o, s:o}", "pid", user->pid,
						      "command", report_text(user->command),
						      "container", report_text(user->container)));
	}
	return list;
}

static void add_call(void *list, const struct pending_call *call)
{
	json_t *helper = call->helper ? json_pack("{s:i, s:o}", "pid", call->helper->pid, "command",
						  report_text(call->helper->name))
				      : json_null();

	json_array_append_new(list, json_pack("{s:s, s:o, s:I, s:b, s:o}", "method", call->method,
					      "path", report_text(call->path), "seconds",
					      (json_int_t)call->seconds, "hung", call->hung,
					      "helper", helper));
}

static json_t *report_warnings(const struct volume_path *vpath)
{
	json_t *warnings = json_array();

	for (int kind = 0; kind < WARNING_COUNT; kind++)
		if (vpath->record.warnings[kind])
			json_array_append_new(warnings, report_text(vpath->record.warnings[kind]));
	return warnings;
}

static json_t *report_keeper(const struct volume_path *vpath)
{
	static const char *const states[] = { [KEEPER_UNKNOWN] = "unknown",
					      [KEEPER_SERVING] = "serving",
					      [KEEPER_PAUSED] = "paused",
					      [KEEPER_GONE] = "gone" };
	const struct keeper_record *record = &vpath->record.keeper;

	if (!record->id)
		return json_null();

	json_t *files = json_array();
	for (size_t i = 0; i < record->failed_files.count; i++)
		json_array_append_new(files, report_text(record->failed_files.items[i]));
	return json_pack("{s:s, s:I, s:I, s:o}", "state", states[vpath->observed.keeper.state],
			 "daemon_deaths", (json_int_t)record->deaths, "failed_count",
			 (json_int_t)record->failed_count, "failed_files", files);
}

static void add_vpath(struct paths_report *summary, const struct node *node,
		      const struct volume_path *vpath, const struct mount_table *table)
{
	struct mount_view view;

	mount_table_view(table, vpath->path, &view);

	struct diagnosis found = health_of_path(&node->volumes, vpath, &view);
	summary->needs_secrets =
		summary->needs_secrets || (!vpath->volume->managed && vpath->state.wanted &&
					   !vpath_has_secrets(node, NULL, vpath));
	summary->ephemeral = summary->ephemeral || vpath->record.traits.ephemeral;
	summary->block = summary->block || vpath->record.traits.block;
	json_array_append_new(vpath->kind == VPATH_STAGING ? summary->staging_paths
							   : summary->target_paths,
			      report_text(vpath->path));

	json_t *report = json_pack(
		"{s:o, s:s, s:s, s:o, s:o, s:s?, s:o, s:o, s:o, s:o}", "path",
		report_text(vpath->path), "kind",
		vpath->kind == VPATH_STAGING ? "staging" : "target", "state",
		machine_state_name(vpath_state(vpath)), "mounts", report_mounts(vpath, &view),
		"pending_ownership", report_ownership(vpath, &view), "ownership_method",
		report_method(vpath), "mapped_owner", report_swap(vpath->record.map.owner),
		"mapped_group", report_swap(vpath->record.map.group), "held_by",
		report_users(vpath->observed.users), "warnings", report_warnings(vpath));
	json_object_set_new(report, "keeper", report_keeper(vpath));
	json_array_append_new(summary->paths, with_diagnosis(report, found));
}

static json_t *report_stranded(const struct node *node, const struct volume *volume,
			       const struct mount_table *table)
{
	json_t *list = json_array();

	for (unsigned i = 0; i < volume->stranded_count; i++) {
		const struct holder *holder = &volume->stranded[i];

		if (holder_remains(holder, node->ns.proc_fd, table))
			json_array_append_new(
				list,
				json_pack("{s:o, s:o, s:o}", "pid",
					  holder->pid ? json_integer(holder->pid) : json_null(),
					  "container", report_text(holder->container), "path",
					  report_text(holder->path)));
	}
	return list;
}

json_t *report_volume(const struct node *node, const struct volume *volume,
		      const struct mount_table *table)
{
	struct paths_report summary = { .paths = json_array(),
					.staging_paths = json_array(),
					.target_paths = json_array() };
	const struct volume_path *vpath;

	if (volume->managed)
		summary.needs_secrets = !managed_has_secrets(node, NULL, volume);
	TAILQ_FOREACH(vpath, &volume->paths, entry)
		if (vpath_is_known(vpath) && vpath->kind != VPATH_SCRATCH)
			add_vpath(&summary, node, vpath, table);

	struct volume_health health =
		health_of_volume(&node->volumes, volume, table, node->ns.proc_fd);
	json_t *calls = json_array();

	calls_list(volume, add_call, calls);

	json_t *report = json_pack(
		"{s:o, s:o, s:s, s:o, s:b, s:b, s:b, s:b, s:b, s:o, s:o, s:o, s:o, s:o}", "id",
		report_text(volume->id), "name", report_text(volume->name), "state",
		machine_state_name(volume_state(volume)), "calls", calls, "needs_attention",
		health.needs_attention, "busy", health.busy, "needs_secrets", summary.needs_secrets,
		"ephemeral", summary.ephemeral, "block", summary.block, "last_error",
		report_text(volume->last_error), "staging_paths", summary.staging_paths,
		"target_paths", summary.target_paths, "paths", summary.paths, "needs_restart",
		report_stranded(node, volume, table));
	json_object_set_new(report, "managed", managed_describe(volume));
	return with_diagnosis(report, health.worst);
}

json_t *report_volumes(const struct node *node, const struct mount_table *table, bool *healthy)
{
	json_auto_t *volumes = json_array();
	const struct volume *volume;

	TAILQ_FOREACH(volume, &node->volumes.list, entry) {
		if (!volume_is_known(volume))
			continue;

		json_t *report = report_volume(node, volume, table);
		if (json_is_true(json_object_get(report, "needs_attention")))
			*healthy = false;
		if (json_array_append_new(volumes, report) < 0)
			return NULL;
	}
	return json_incref(volumes);
}
