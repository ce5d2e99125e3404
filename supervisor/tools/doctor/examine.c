#include "supervisor/tools/doctor/examine.h"

#include "nsutil/capture.h"
#include "nsutil/child.h"
#include "nsutil/fd.h"
#include "supervisor/tools/doctor/checks.h"
#include "supervisor/worker/children.h"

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

struct visit {
	const struct settings *settings;
	const struct check *check;
};

static void note_failure(struct findings *findings, const struct check *check, const struct err *e)
{
	finding_add(findings, SEVERITY_ERROR, "check-failed", check->name,
		    "the check '%s' could not be made: %s", check->name, e->msg);
	finding_remedy(findings, "%s",
		       e->sys == EACCES || e->sys == EPERM
			       ? "run nssup doctor as root"
			       : "mend that, and run nssup doctor again");
}

/* Writes a JSON array of findings. Exits with 1 if the roots cannot be had. */
static int run_in_child(int out, void *arg)
{
	const struct visit *visit = arg;
	AUTO_FINDINGS struct findings findings = { .list = json_array() };
	struct patient patient = { .settings = visit->settings,
				   .findings = &findings,
				   .progress_fd = out };
	struct err e;
	bool ready = patient_open(&patient, &e) == 0 &&
		     (!visit->check->needs_roots || patient_find_roots(&patient, &e) == 0);

	patient_progress(&patient);
	if (!ready || visit->check->run(&patient, &e) < 0)
		note_failure(&findings, visit->check, &e);
	patient_close(&patient);
	if (!findings.incomplete)
		json_dumpfd(findings.list, out, JSON_COMPACT);
	return !ready;
}

/* Returns whether the check got as far as its own work, and to the end of it. */
static bool run_check(const struct settings *settings, const struct check *check,
		      struct findings *findings)
{
	struct capture capture = { .work = run_in_child,
				   .arg = &(struct visit){ settings, check },
				   .timeout_ms = settings->worker_timeout_ms + GRACE_MS,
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

int doctor_examine(const struct settings *settings, struct findings *findings, bool *on_host,
		   struct err *e)
{
	struct patient patient = { .settings = settings };
	int result = patient_open(&patient, e);
	bool have_roots = true;

	*on_host = patient.on_host;
	patient_close(&patient);
	for (const struct check *check = checks; result == 0 && check < checks + ARRAY_SIZE(checks);
	     check++) {
		if (check->needs_roots && !have_roots)
			continue;
		/* The first check that needs the roots does nothing else that can hang. */
		if (!run_check(settings, check, findings) && check->run == check_propagation)
			have_roots = false;
	}
	return result;
}
