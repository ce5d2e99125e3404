#include <stdio.h>

#include "nsutil/container.h"
#include "nsutil/fd.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/tools/doctor/checks.h"
#include "supervisor/tools/kubernetes/kubelet.h"

int doctor_open(struct doctor_context *context, struct err *e)
{
	pid_t pid = context->settings->pid;

	context->own = context->ns = MNTNS_CLOSED;
	if (mntns_open_own(&context->own, e) < 0 ||
	    (pid ? container_open(&context->ns, pid, e) : mntns_open_own(&context->ns, e)) < 0 ||
	    !(context->own_table = mount_table_read(&context->own, e)) ||
	    !(context->table = mount_table_read(&context->ns, e)))
		return -1;

	struct kube_processes running = kube_processes_find();
	context->on_host = !pid && (mntns_is_host(&context->ns) || context->settings->host ||
				    kube_processes_node_is_here(&running));
	return 0;
}

void doctor_close(struct doctor_context *context)
{
	roots_clear(&context->roots);
	mount_table_free(context->table);
	mount_table_free(context->own_table);
	mntns_close(&context->ns);
	mntns_close(&context->own);
}

void doctor_progress(const struct doctor_context *context)
{
	fd_write_all(context->progress_fd, "\n", 1);
}

static int guess_roots(struct doctor_context *context, struct err *e)
{
	const struct preset *preset = &presets[ORCHESTRATOR_NONE];
	char path[PATH_MAX] = "/";
	struct text_list list = { (char *[]){ path }, 1 };
	struct kubelet kubelet;

	context->roots_guessed = true;
	if (context->on_host && kubelet_find(&kubelet, e) == 0 &&
	    kube_processes_node(&kubelet.processes)) {
		preset = &presets[ORCHESTRATOR_KUBERNETES];
		snprintf(path, sizeof path, "%s", kubelet.flags.of[KUBE_ROOT_DIR].path);
	}
	return roots_resolve(&context->roots, &context->ns, preset, &list, &list, e);
}

int doctor_find_roots(struct doctor_context *context, struct err *e)
{
	const struct settings *settings = context->settings;
	struct volume_table volumes;
	int result;

	volume_table_init(&volumes);
	/* check_plugin() reports a checkpoint that cannot be read. */
	checkpoint_load(&volumes, settings->state_dir, e);
	if (settings_is_set(settings, "orchestrator") || settings->staging_roots.count > 0 ||
	    settings->target_roots.count > 0)
		result = roots_resolve(&context->roots, &context->ns,
				       &presets[settings->orchestrator], &settings->staging_roots,
				       &settings->target_roots, e);
	else
		result =
			roots_resolve(&context->roots, &context->ns, &presets[volumes.orchestrator],
				      &volumes.staging_roots, &volumes.target_roots, e);
	volume_table_clear(&volumes);
	return result == 0 && context->roots.count == 0 ? guess_roots(context, e) : result;
}
