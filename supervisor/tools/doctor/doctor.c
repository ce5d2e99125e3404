#include "supervisor/tools/doctor/doctor.h"

#include <stdio.h>

#include "nsutil/capture.h"
#include "nsutil/child.h"
#include "nsutil/container.h"
#include "nsutil/fd.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/tools/doctor/checks.h"
#include "supervisor/tools/kubernetes/kubelet.h"

enum {
	/* Beyond --worker-timeout, so that a check can itself tell what it was that hung. */
	GRACE_MS = 4000,
	FINDINGS_LIMIT = 1 << 28
};

static const struct check {
	const char *name;
	check_fn *run;
	bool needs_roots;
	const char *touches; /* what it can hang on */
} checks[] = {
	{ "kernel", check_kernel, false, "/proc" },
	{ "capabilities", check_capabilities, false, "the profile" },
	{ "devices", check_devices, false, "/proc" },
	{ "roots", check_propagation, true, "a root or the state directory" },
	{ "state", check_state, true, "the state directory or the socket" },
	{ "kubelet", check_kubelet_root, true, "kubelet's files" },
	{ "mounts", check_mounts, true, "a root" },
	{ "plugin", check_plugin, false, "the state directory or a socket" },
};

struct check_run {
	const struct check *check;
	struct doctor_context context; /* not yet opened */
};

/* Call doctor_close() even if it fails. */
static int doctor_open(struct doctor_context *context, struct err *e)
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

static void doctor_close(struct doctor_context *context)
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

/* Takes the options' roots, else the checkpoint's, else kubelet's, else "/". May hang. */
static int doctor_find_roots(struct doctor_context *context, struct err *e)
{
	const struct settings *settings = context->settings;
	struct volume_table volumes;
	int result;

	volume_table_init(&volumes);
	/* check_plugin() reports a checkpoint that cannot be read. */
	checkpoint_read(&volumes, settings->state_dir, e);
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

static void note_failure(struct findings *findings, const struct check *check, const struct err *e)
{
	finding_add(findings, SEVERITY_ERROR, "check-failed", check->name,
		    "the check '%s' could not be made: %s", check->name, e->msg);
	finding_remedy(findings, "%s",
		       e->sys == EACCES || e->sys == EPERM
			       ? "run nssup doctor as root"
			       : "put that right, and run nssup doctor again");
}

/* Writes a JSON array of findings. Exits with 1 if the roots cannot be had. */
static int run_in_child(int out, void *arg)
{
	struct check_run *run = arg;
	struct doctor_context *context = &run->context;
	AUTO_FINDINGS struct findings findings = { .list = json_array() };
	struct err e;

	context->findings = &findings;
	context->progress_fd = out;

	bool ready = doctor_open(context, &e) == 0 &&
		     (!run->check->needs_roots || doctor_find_roots(context, &e) == 0);
	doctor_progress(context);
	if (!ready || run->check->run(context, &e) < 0)
		note_failure(&findings, run->check, &e);
	doctor_close(context);
	if (!findings.incomplete)
		json_dumpfd(findings.list, out, JSON_COMPACT);
	return !ready;
}

/* Returns whether the check got as far as its own work, and to the end of it. */
static bool run_check(struct check_run *run, struct findings *findings)
{
	const struct check *check = run->check;
	struct capture capture = { .work = run_in_child,
				   .arg = run,
				   .timeout_ms =
					   run->context.settings->worker_timeout_ms + GRACE_MS,
				   .renew = true,
				   .limit = FINDINGS_LIMIT };
	struct err e;
	size_t size;
	int status;

	AUTO_FREE char *output = capture_run(&capture, &size, &status, &e);
	json_auto_t *found = output ? json_loadb(output, size, 0, NULL) : NULL;
	if (found) {
		findings_extend(findings, found);
		return status == 0;
	}
	if (output)
		err_fill(&e, ERR_INTERNAL, 0, "its process ended with status %d",
			 child_exit_status(status));
	if (e.kind != ERR_PENDING) {
		note_failure(findings, check, &e);
		return false;
	}
	finding_add(findings, SEVERITY_ERROR, "check-hung", check->name,
		    "the check '%s' hangs: the way to %s probably leads through a hung mount",
		    check->name, check->touches);
	finding_remedy(findings, "bring back that mount's server or daemon, or detach it with "
				 "'umount -l'; 'findmnt' lists the mounts without touching them");
	return false;
}

int doctor_check_node(const struct settings *settings, doctor_status_fn *get_status,
		      struct findings *findings, bool *on_host, struct err *e)
{
	struct check_run run = { .context = { .settings = settings, .get_status = get_status } };
	struct doctor_context context = run.context;
	int result = doctor_open(&context, e);
	bool have_roots = true;

	*on_host = context.on_host;
	doctor_close(&context);
	for (run.check = checks; result == 0 && run.check < checks + ARRAY_SIZE(checks);
	     run.check++) {
		if (run.check->needs_roots && !have_roots)
			continue;
		/* The first check that needs the roots does nothing else that can hang. */
		if (!run_check(&run, findings) && run.check->run == check_propagation)
			have_roots = false;
	}
	return result;
}
