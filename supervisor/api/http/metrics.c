#include "supervisor/api/http/metrics.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "nsutil/text.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/walk.h"

enum {
	LABEL_LIMIT = 128
};

/* Writes Prometheus's text format. Write errors stay in the stream. */
struct family {
	FILE *out;
	const char *name;
};

/* Names and values in turn. A value may hold anything: it is escaped, and cut if it is long. */
#define LABELS(...) ((const char *const[]){ __VA_ARGS__, NULL })

static struct family family_begin(FILE *out, const char *name, const char *type, const char *help)
{
	fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
	return (struct family){ out, name };
}

static void write_value(FILE *out, const char *value)
{
	char line[LABEL_LIMIT + 1];

	for (const char *c = text_escape(line, sizeof line, value, strlen(value)); *c; c++) {
		if (*c == '"' || *c == '\\')
			fputc('\\', out);
		fputc(*c, out);
	}
}

/* `labels` may be NULL. */
static void family_add(struct family family, uint64_t value, const char *const *labels)
{
	fputs(family.name, family.out);
	for (size_t i = 0; labels && labels[i]; i += 2) {
		fprintf(family.out, "%c%s=\"", i ? ',' : '{', labels[i]);
		write_value(family.out, labels[i + 1]);
		fputs(labels[i + 2] ? "\"" : "\"}", family.out);
	}
	fprintf(family.out, " %" PRIu64 "\n", value);
}

#define CSI_PACKAGE "/csi.v1."

/* Methods that CSI does not define count as one, so no caller can add a label. */
static const char *const methods[] = {
	"Identity/GetPluginInfo",
	"Identity/GetPluginCapabilities",
	"Identity/Probe",
	"Node/NodeStageVolume",
	"Node/NodeUnstageVolume",
	"Node/NodePublishVolume",
	"Node/NodeUnpublishVolume",
	"Node/NodeGetVolumeStats",
	"Node/NodeGetVolumeHealth",
	"Node/NodeExpandVolume",
	"Node/NodeGetCapabilities",
	"Node/NodeGetInfo",
	"Controller/CreateVolume",
	"Controller/DeleteVolume",
	"Controller/ControllerPublishVolume",
	"Controller/ControllerUnpublishVolume",
	"Controller/ValidateVolumeCapabilities",
	"Controller/ListVolumes",
	"Controller/GetCapacity",
	"Controller/ControllerGetCapabilities",
	"Controller/CreateSnapshot",
	"Controller/DeleteSnapshot",
	"Controller/ListSnapshots",
	"Controller/GetSnapshot",
	"Controller/ControllerExpandVolume",
	"Controller/ControllerGetVolume",
	"Controller/ControllerModifyVolume",
	"GroupController/GroupControllerGetCapabilities",
	"GroupController/CreateVolumeGroupSnapshot",
	"GroupController/DeleteVolumeGroupSnapshot",
	"GroupController/GetVolumeGroupSnapshot",
	"SnapshotMetadata/GetMetadataAllocated",
	"SnapshotMetadata/GetMetadataDelta",
	"/other",
};

/* 15 s is Swarm's deadline, 120 s that of kubelet and Nomad, and 600 s our own. */
static const int64_t bounds_ms[] = { 1, 5, 25, 100, 250, 1000, 2500, 5000, 15000, 120000, 600000 };

struct method_counts {
	uint64_t total, total_us;
	uint64_t by_code[GRPC_CODE_COUNT];
	uint64_t within[ARRAY_SIZE(bounds_ms)];
};

struct call_counts {
	struct method_counts methods[ARRAY_SIZE(methods)];
};

struct call_counts *call_counts_new(void)
{
	return calloc(1, sizeof(struct call_counts));
}

static size_t method_index(const char *method)
{
	size_t other = ARRAY_SIZE(methods) - 1;

	if (strncmp(method, CSI_PACKAGE, strlen(CSI_PACKAGE)) == 0)
		for (size_t i = 0; i < other; i++)
			if (strcmp(method + strlen(CSI_PACKAGE), methods[i]) == 0)
				return i;
	return other;
}

void call_counts_add(const char *method, enum grpc_code code, int64_t duration_us, void *arg)
{
	struct method_counts *counts = &((struct call_counts *)arg)->methods[method_index(method)];

	counts->total++;
	counts->total_us += duration_us;
	counts->by_code[code < GRPC_CODE_COUNT ? code : GRPC_UNKNOWN]++;
	for (size_t i = 0; i < ARRAY_SIZE(bounds_ms); i++)
		counts->within[i] += duration_us <= bounds_ms[i] * 1000;
}

static const char *label_of(size_t index)
{
	return strchr(methods[index], '/') + 1;
}

static void write_durations(const struct method_counts *counts, const char *method, FILE *out)
{
	static const char name[] = "nssup_call_duration_seconds";

	for (size_t i = 0; i < ARRAY_SIZE(bounds_ms); i++)
		fprintf(out, "%s_bucket{method=\"%s\",le=\"%g\"} %" PRIu64 "\n", name, method,
			(double)bounds_ms[i] / 1e3, counts->within[i]);
	fprintf(out, "%s_bucket{method=\"%s\",le=\"+Inf\"} %" PRIu64 "\n", name, method,
		counts->total);
	fprintf(out, "%s_sum{method=\"%s\"} %.6f\n", name, method, (double)counts->total_us / 1e6);
	fprintf(out, "%s_count{method=\"%s\"} %" PRIu64 "\n", name, method, counts->total);
}

static void write_calls(const struct call_counts *counts, FILE *out)
{
	struct family calls = family_begin(out, "nssup_calls_total", "counter",
					   "Calls from the orchestrator that have ended.");

	for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
		for (int code = 0; code < GRPC_CODE_COUNT; code++)
			if (counts->methods[i].by_code[code])
				family_add(calls, counts->methods[i].by_code[code],
					   LABELS("method", label_of(i), "code",
						  grpc_code_name(code)));

	family_begin(out, "nssup_call_duration_seconds", "histogram",
		     "How long callers have waited, for nssup and the plugin together.");
	for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
		if (counts->methods[i].total)
			write_durations(&counts->methods[i], label_of(i), out);
}

struct volume_counts {
	uint64_t volumes[VOLUME_STATE_COUNT][HEALTH_COUNT];
	uint64_t needing_attention;
	uint64_t kept, paused, with_failed_files;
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

static void count_keepers(struct volume_counts *totals, const struct volume *volume)
{
	const struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		totals->kept += vpath->observed.keeper.state == KEEPER_SERVING;
		totals->paused += vpath->observed.keeper.state == KEEPER_PAUSED;
		totals->with_failed_files += vpath->record.keeper.failed_count > 0;
	}
}

static void count_volumes(struct volume_counts *totals, const struct node *node,
			  const struct mount_table *table)
{
	const struct volume *volume;

	TAILQ_FOREACH(volume, &node->volumes.list, entry) {
		if (!volume_is_known(volume))
			continue;

		struct volume_health health =
			health_of_volume(&node->volumes, volume, table, node->ns.proc_fd);
		totals->volumes[volume_state(volume)][health.worst.health]++;
		totals->needing_attention += health.needs_attention;
		count_ownership(totals, volume);
		count_keepers(totals, volume);
	}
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
	family_add(family_begin(out, "nssup_instance_info", "gauge", "Where to run nssup status."),
		   1,
		   LABELS("driver", facts->name, "orchestrator", parts->node->roots.preset->name,
			  "state_dir", parts->node->state_dir, "allocation",
			  getenv("NOMAD_ALLOC_ID") ?: ""));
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

static void write_keepers(FILE *out, const struct node *node, const struct volume_counts *totals)
{
	struct family family =
		family_begin(out, "nssup_kept_targets", "gauge", "Targets that have a keeper.");

	family_add(family, totals->kept, LABELS("state", "serving"));
	family_add(family, totals->paused, LABELS("state", "paused"));
	write_gauge(out, "nssup_kept_targets_with_failed_files", totals->with_failed_files,
		    "Targets at which an open file has not outlived its FUSE daemon.");
	family_add(family_begin(out, "nssup_keeper_daemon_deaths_total", "counter",
				"FUSE daemons that have died behind a keeper."),
		   node->keeper_deaths, NULL);
	family_add(family_begin(out, "nssup_keeper_failed_files_total", "counter",
				"Open files that have not outlived their FUSE daemon."),
		   node->keeper_failed_files, NULL);
}

char *metrics_page(const struct monitor_parts *parts, const struct call_counts *calls,
		   const struct mount_table *table, struct err *e)
{
	struct volume_counts totals = { 0 };
	char *page = NULL;
	size_t size;

	count_volumes(&totals, parts->node, table);

	FILE *out = open_memstream(&page, &size);
	if (out) {
		write_plugin(out, parts);
		write_gauge(out, "nssup_checkpoint_writable",
			    !checkpoint_problem(&parts->node->volumes),
			    "Whether the state disk takes the checkpoint's records.");
		write_calls(calls, out);
		write_volumes(out, parts->node, &totals);
		write_keepers(out, parts->node, &totals);

		bool failed = ferror(out);
		if (fclose(out) == 0 && !failed && page)
			return page;
	}
	free(page);
	return err_nomem_null(e);
}
