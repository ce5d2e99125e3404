#include "supervisor/report/report.h"

#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "supervisor/volume/compose.h"
#include "supervisor/volume/managed.h"
#include "supervisor/volume/walk.h"

static const char *const health_names[] = { "ok", "missing", "hung", "dead", "unknown" };
static const enum health health_of[SIGHT_COUNT] = {
	[SIGHT_OK] = HEALTH_OK,           [SIGHT_MISSING] = HEALTH_MISSING,
	[SIGHT_FOREIGN] = HEALTH_MISSING, [SIGHT_DEAD] = HEALTH_DEAD,
	[SIGHT_BROKEN] = HEALTH_DEAD,     [SIGHT_HUNG] = HEALTH_HUNG,
};

struct summary {
	bool needs_secrets, ephemeral, block;
	json_t *paths, *staging_paths, *target_paths;
};

static json_t *report_mounts(const struct site *site, const struct mount_view *view)
{
	json_t *mounts = json_array();

	for (const struct mount_stack *stack = view->stacks; stack < view->stacks + view->count;
	     stack++) {
		char path[PATH_MAX + sizeof stack->below], device[32];

		snprintf(path, sizeof path, "%s%s", site->path, stack->below);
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

static json_t *report_ownership(const struct site *site)
{
	const struct own_counts *counts = walk_progress(site->volume, site->path);

	if (site->ownership == OWNERSHIP_SETTLED)
		return json_null();
	return json_pack("{s:b, s:I, s:I}", "running", counts != NULL, "seen",
			 (json_int_t)(counts ? counts->seen : 0), "changed",
			 (json_int_t)(counts ? counts->changed : 0));
}

static enum health site_health(const struct node *node, const struct site *site,
			       const struct mount_view *view)
{
	return node->elsewhere ? HEALTH_UNKNOWN : health_of[site_sight(site, view)];
}

static void add_site(struct summary *summary, const struct node *node, const struct site *site,
		     const struct mount_table *table)
{
	struct mount_view view;

	mount_table_view(table, site->path, &view);

	enum health health = site_health(node, site, &view);
	summary->needs_secrets =
		summary->needs_secrets || (!site->volume->managed && site->wanted &&
					   !site_has_secrets(node, site, WIRE_SPAN(NULL, 0)));
	summary->ephemeral = summary->ephemeral || site->traits.ephemeral;
	summary->block = summary->block || site->traits.block;
	json_array_append_new(site->level == LEVEL_STAGE ? summary->staging_paths
							 : summary->target_paths,
			      report_text(site->path));
	json_array_append_new(summary->paths,
			      json_pack("{s:o, s:s, s:s, s:s, s:o, s:o}", "path",
					report_text(site->path), "kind",
					site->level == LEVEL_STAGE ? "staging" : "target", "state",
					machine_state_name(site_state(site)), "health",
					health_names[health], "mounts", report_mounts(site, &view),
					"pending_ownership", report_ownership(site)));
}

enum health report_health_of(enum sight sight)
{
	return health_of[sight];
}

static json_t *report_stranded(const struct node *node, const struct volume *volume)
{
	json_t *list = json_array();

	for (unsigned i = 0; i < volume->stranded_count; i++) {
		const struct holder *holder = &volume->stranded[i];

		if (holder_remains(holder, node->ns.proc_fd))
			json_array_append_new(list,
					      json_pack("{s:i, s:o, s:o}", "pid", holder->pid,
							"container", report_text(holder->container),
							"path", report_text(holder->path)));
	}
	return list;
}

const char *report_health_name(enum health health)
{
	return health_names[health];
}

struct verdict report_verdict(const struct node *node, const struct volume *volume,
			      const struct mount_table *table)
{
	struct verdict verdict = { .busy = volume_is_busy(volume) && node->ledger.store };
	bool unfinished = volume->managed && managed_pending_call(volume);
	const struct site *site;
	struct mount_view view;

	TAILQ_FOREACH(site, &volume->sites, entry) {
		if (!site_is_known(site) || site->stands_for)
			continue;
		mount_table_view(table, site->path, &view);

		enum health health = site_health(node, site, &view);
		if (health > verdict.health)
			verdict.health = health;
		unfinished = unfinished || site->phase != PHASE_UP || !site->wanted ||
			     site->ownership != OWNERSHIP_SETTLED || view_has_copies(&view);
	}
	for (unsigned i = 0; i < volume->stranded_count; i++)
		unfinished = unfinished || holder_remains(&volume->stranded[i], node->ns.proc_fd);
	/* A call that is under way is nothing to act on. */
	verdict.needs_attention = verdict.health != HEALTH_OK || (unfinished && !verdict.busy);
	return verdict;
}

json_t *report_volume(const struct node *node, const struct volume *volume,
		      const struct mount_table *table)
{
	struct summary summary = { .paths = json_array(),
				   .staging_paths = json_array(),
				   .target_paths = json_array() };
	const struct site *site;

	if (volume->managed)
		summary.needs_secrets = !managed_has_secrets(node, volume, WIRE_SPAN(NULL, 0));
	TAILQ_FOREACH(site, &volume->sites, entry)
		if (site_is_known(site) && !site->stands_for)
			add_site(&summary, node, site, table);

	struct verdict verdict = report_verdict(node, volume, table);
	return json_pack("{s:o, s:o, s:s, s:s, s:b, s:b, s:b, s:b, s:b, s:o, s:o, s:o, s:o, s:o}",
			 "id", report_text(volume->id), "name", report_text(volume->name), "state",
			 machine_state_name(volume_state(volume)), "health",
			 health_names[verdict.health], "needs_attention", verdict.needs_attention,
			 "busy", verdict.busy, "needs_secrets", summary.needs_secrets, "ephemeral",
			 summary.ephemeral, "block", summary.block, "last_error",
			 report_text(volume->last_error), "staging_paths", summary.staging_paths,
			 "target_paths", summary.target_paths, "paths", summary.paths,
			 "needs_restart", report_stranded(node, volume));
}

json_t *report_volumes(const struct node *node, const struct mount_table *table, bool *healthy)
{
	json_t *volumes = json_array();
	const struct volume *volume;

	TAILQ_FOREACH(volume, &node->ledger.volumes, entry) {
		if (!volume_is_known(volume))
			continue;

		json_t *report = report_volume(node, volume, table);
		if (json_is_true(json_object_get(report, "needs_attention")))
			*healthy = false;
		if (json_array_append_new(volumes, report) < 0) {
			json_decref(volumes);
			return NULL;
		}
	}
	return volumes;
}
