#include "policy/confine.h"

#include <linux/seccomp.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "policy/capabilities.h"
#include "policy/filter.h"

struct confinement {
	bool confines;
	struct capability_plan capabilities;
	struct sock_fprog program; /* empty if no call is refused */
};

static int prepare(struct confinement *confinement, const struct profile *profile, struct err *e)
{
	confinement->confines = profile_confines(profile);
	if (!confinement->confines)
		return 0;

	const struct profile_rule *exec = profile_syscall_rule(profile, "execve");
	if (!exec->allow)
		return err_set(e, ERR_INVALID, 0,
			       "%s refuses execve, so no plugin could start; allow it, or add "
			       "'extends: " PROFILE_DEFAULT "'",
			       exec->origin);
	if (profile_filters_syscalls(profile) &&
	    filter_compile(profile, seccomp_arch_native(), &confinement->program, e) < 0)
		return -1;
	return capabilities_plan(profile_capability_mask(profile), &confinement->capabilities, e);
}

struct confinement *confine_prepare(const struct profile *profile, struct err *e)
{
	struct confinement *confinement = calloc(1, sizeof(*confinement));

	if (!confinement) {
		err_nomem(e);
		return NULL;
	}
	if (prepare(confinement, profile, e) < 0) {
		err_prepend(e, "cannot use profile '%s'", profile->name);
		confine_free(confinement);
		return NULL;
	}
	return confinement;
}

int confine_apply(const struct confinement *confinement, struct err *e)
{
	if (!confinement->confines)
		return 0;
	if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0)
		return err_sys(e, "cannot set no_new_privs");
	if (capabilities_apply(&confinement->capabilities, e) < 0)
		return -1;

	/* The filter comes last, so that a profile need not allow the calls above. Without
	 * SPEC_ALLOW, kernels before 5.16 slow every filtered process with a mitigation. */
	if (confinement->program.len &&
	    (FAULT_INJECTED("confine.filter") ||
	     syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW,
		     &confinement->program) < 0))
		return err_sys(e, "cannot load the seccomp filter");
	return 0;
}

void confine_free(struct confinement *confinement)
{
	if (confinement)
		free(confinement->program.filter);
	free(confinement);
}
