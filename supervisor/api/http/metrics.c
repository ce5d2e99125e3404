#include "supervisor/api/http/metrics.h"

#include "supervisor/api/http/exposition.h"
#include "supervisor/volume/walk.h"

struct volume_counts {
	uint64_t volumes[VOLUME_STATE_COUNT][HEALTH_COUNT];
	uint64_t needing_attention;
	uint64_t ownership_pending, walks;
	struct own_counts walked;
};

static void count_ownership(struct volume_counts *totals, const struct volume *volume)
{
	const struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		const struct own_counts *counts = walk_progress(volume, vpath->path);

		totals->ownership_pending +=
			vpath_is_known(vpath) && vpath->record.ownership != OWNERSHIP_SETTLED;
		if (counts) {
			totals->walks++;
			totals->walked.seen += counts->seen;
			totals->walked.changed += counts->changed;
		}
	}
}

static int count_volumes(struct volume_counts *totals, const struct node *node, struct err *e)
{
	struct mount_table *table = mount_table_read(&node->ns, e);
	const struct volume *volume;

	if (!table)
		return -1;
	TAILQ_FOREACH(volume, &node->volumes.list, entry) {
		if (!volume_is_known(volume))
			continue;

		struct volume_health health =
			health_of_volume(&node->volumes, volume, table, node->ns.proc_fd);
		totals->volumes[volume_state(volume)][health.health]++;
		totals->needing_attention += health.needs_attention;
		count_ownership(totals, volume);
	}
	mount_table_free(table);
	return 0;
}

static void write_gauge(FILE *out, const char *name, uint64_t value, const char *help)
{
	family_add(family_begin(out, name, "gauge", help), value, NULL);
}

static void write_plugin(FILE *out, const struct monitor_parts *parts)
{
	const struct plugin_facts *facts = link_facts(parts->node->link);

	family_add(family_begin(out, "nssup_info", "gauge", "Names and versions."), 1,
		   LABELS("version", NSSUP_VERSION, "orchestrator", parts->node->roots.preset->name,
			  "driver", facts->name, "driver_version", facts->version));
	write_gauge(out, "nssup_plugin_up", link_is_up(parts->node->link),
		    "Whether calls are passed on to the plugin.");
	family_add(family_begin(out, "nssup_plugin_restarts_total", "counter",
				"Times that the plugin has been started again."),
		   parts->process ? process_restarts(parts->process) : 0, NULL);
	if (*parts->registrar)
		write_gauge(out, "nssup_registered", !registrar_obstacle(*parts->registrar),
			    "Whether kubelet has confirmed the registration.");
}

static void write_volumes(FILE *out, const struct node *node, const struct volume_counts *totals)
{
	struct family family = family_begin(out, "nssup_volumes", "gauge", "Volumes on this node.");

	for (int state = 0; state < VOLUME_STATE_COUNT; state++)
		for (int health = 0; health < HEALTH_COUNT; health++)
			family_add(family, totals->volumes[state][health],
				   LABELS("state", machine_state_name(state), "health",
					  health_name(health)));
	write_gauge(out, "nssup_volumes_needing_attention", totals->needing_attention,
		    "Volumes that are unhealthy, or were left between two states.");

	family = family_begin(out, "nssup_recoveries_total", "counter",
			      "Times that recovery has acted on a volume.");
	family_add(family, node->recoveries_done, LABELS("result", "done"));
	family_add(family, node->recoveries_failed, LABELS("result", "failed"));

	write_gauge(out, "nssup_ownership_pending", totals->ownership_pending,
		    "Targets whose ownership is not applied yet.");
	write_gauge(out, "nssup_ownership_walks", totals->walks, "Walks in progress.");
	write_gauge(out, "nssup_ownership_entries_seen", totals->walked.seen,
		    "Entries that the walks in progress have looked at.");
	write_gauge(out, "nssup_ownership_entries_changed", totals->walked.changed,
		    "Entries that the walks in progress have changed.");
}

char *metrics_page(const struct monitor_parts *parts, const struct call_counts *calls,
		   struct err *e)
{
	struct volume_counts totals = { 0 };
	char *page = NULL;
	size_t size;

	if (count_volumes(&totals, parts->node, e) < 0)
		return NULL;

	FILE *out = open_memstream(&page, &size);
	if (out) {
		write_plugin(out, parts);
		call_counts_write(calls, out);
		write_volumes(out, parts->node, &totals);

		bool failed = ferror(out);
		if (fclose(out) == 0 && !failed && page)
			return page;
	}
	free(page);
	(void)err_nomem(e);
	return NULL;
}
