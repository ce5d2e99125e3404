#include "supervisor/api/control/control.h"
#include "supervisor/api/report.h"
#include "supervisor/recovery/pass.h"
#include "supervisor/recovery/unknown_mounts.h"
#include "supervisor/recovery/workloads.h"
#include "supervisor/volume/namespace_identity.h"

static bool all_settled(json_t *steps)
{
	json_t *row;
	size_t i;

	json_array_foreach(steps, i, row)
		if (!plan_has_result(row, "none") && !plan_has_result(row, "done"))
			return false;
	return true;
}

static void on_done(void *arg, json_t *steps, bool failed)
{
	struct inquiry *inquiry = arg;
	const struct node *node = inquiry->parts->node;
	bool healthy =
		!failed && all_settled(steps) && (node->volumes.store || !node->volumes.damaged);
	struct err e;
	struct mount_table *table = mount_table_read(&node->ns, &e);

	if (!table) {
		inquiry_fail(inquiry, &e);
		return;
	}

	json_t *volumes = report_volumes(node, table, &healthy), *orphans = json_array();
	unknown_mounts_list(node, table, orphans);
	mount_table_free(table);
	inquiry_answer(inquiry, json_pack("{s:b, s:b, s:O, s:o, s:o}", "healthy", healthy,
					  "dry_run", inquiry_flag(inquiry, "dry_run"), "steps",
					  steps, "orphans", orphans, "volumes", volumes));
}

static enum heal_mode heal_mode_of(const struct inquiry *inquiry)
{
	json_t *workloads = json_object_get(inquiry->request, "heal_workloads");

	if (!workloads)
		return inquiry->parts->node->settings->heal;
	return json_is_true(workloads) ? HEAL_WORKLOADS : HEAL_NODE;
}

void handle_recover(struct inquiry *inquiry)
{
	struct node *node = inquiry->parts->node;
	json_t *listed = json_object_get(inquiry->request, "volumes");
	bool named = json_array_size(listed) > 0;
	struct pass_options options = {
		.scope = named ? PASS_LISTED : PASS_ALL,
		.listed = listed,
		.plan = { .named = named,
			  .forced = named && inquiry_flag(inquiry, "force"),
			  /* A plan made without the lock starts no plugin, but counts on it. */
			  .with_plugin = node->volumes.store
						 ? node_has_plugin(node)
						 : inquiry_flag(inquiry, "has_plugin") },
		.dry_run = inquiry_flag(inquiry, "dry_run") || !node->volumes.store,
		.forget = named && inquiry_flag(inquiry, "forget"),
		.prune = inquiry_flag(inquiry, "prune"),
		.impatient = true,
		.heal = heal_mode_of(inquiry),
		.secrets = json_object_get(inquiry->request, "secrets"),
		.network = recovery_network(inquiry->parts->recovery),
	};
	struct err e;

	if (workloads_check(options.heal, &e) < 0 || namespace_identity_require(node, &e) < 0 ||
	    pass_start(node, &options, on_done, inquiry, &e) < 0)
		inquiry_fail(inquiry, &e);
}
