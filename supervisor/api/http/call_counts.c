#include "supervisor/api/http/call_counts.h"

#include <inttypes.h>
#include <string.h>

#include "supervisor/api/http/exposition.h"

#define CSI_PACKAGE "/csi.v1."

static const char *const methods[] = {
	"Identity/GetPluginInfo",
	"Identity/GetPluginCapabilities",
	"Identity/Probe",
	"Node/NodeStageVolume",
	"Node/NodeUnstageVolume",
	"Node/NodePublishVolume",
	"Node/NodeUnpublishVolume",
	"Node/NodeGetVolumeStats",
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

void call_counts_write(const struct call_counts *counts, FILE *out)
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
