#include <stdio.h>

#include "nsutil/container.h"
#include "nsutil/fd.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/tools/doctor/checks.h"
#include "supervisor/tools/survey/kubelet.h"

int patient_open(struct patient *patient, struct err *e)
{
	pid_t pid = patient->settings->pid;

	patient->own = patient->ns = MNTNS_CLOSED;
	if (mntns_open_own(&patient->own, e) < 0 ||
	    (pid ? container_open(&patient->ns, pid, e) : mntns_open_own(&patient->ns, e)) < 0 ||
	    !(patient->own_table = mount_table_read(&patient->own, e)) ||
	    !(patient->table = mount_table_read(&patient->ns, e)))
		return -1;

	struct kube_processes running = kube_processes_find();
	patient->on_host = !pid && (mntns_is_host(&patient->ns) || patient->settings->host ||
				    kube_processes_node_is_here(&running));
	return 0;
}

void patient_close(struct patient *patient)
{
	roots_clear(&patient->roots);
	mount_table_free(patient->table);
	mount_table_free(patient->own_table);
	mntns_close(&patient->ns);
	mntns_close(&patient->own);
}

void patient_progress(const struct patient *patient)
{
	fd_write_all(patient->progress_fd, "\n", 1);
}

static int guess_roots(struct patient *patient, struct err *e)
{
	const struct preset *preset = &presets[ORCHESTRATOR_NONE];
	char path[PATH_MAX] = "/";
	struct text_list list = { (char *[]){ path }, 1 };
	struct kubelet kubelet;

	patient->roots_guessed = true;
	if (patient->on_host && kubelet_find(&kubelet, e) == 0 &&
	    kube_processes_node(&kubelet.processes)) {
		preset = &presets[ORCHESTRATOR_KUBERNETES];
		snprintf(path, sizeof path, "%s", kubelet.flags.of[KUBE_ROOT_DIR].path);
	}
	return roots_resolve(&patient->roots, &patient->ns, preset, &list, &list, e);
}

int patient_find_roots(struct patient *patient, struct err *e)
{
	const struct settings *settings = patient->settings;
	struct volume_table volumes;
	int result;

	volume_table_init(&volumes);
	/* check_plugin() reports a checkpoint that cannot be read. */
	checkpoint_load(&volumes, settings->state_dir, e);
	if (settings_is_set(settings, "orchestrator") || settings->staging_roots.count > 0 ||
	    settings->target_roots.count > 0)
		result = roots_resolve(&patient->roots, &patient->ns,
				       &presets[settings->orchestrator], &settings->staging_roots,
				       &settings->target_roots, e);
	else
		result =
			roots_resolve(&patient->roots, &patient->ns, &presets[volumes.orchestrator],
				      &volumes.staging_roots, &volumes.target_roots, e);
	volume_table_clear(&volumes);
	return result == 0 && patient->roots.count == 0 ? guess_roots(patient, e) : result;
}
