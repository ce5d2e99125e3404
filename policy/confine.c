#include "policy/confine.h"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/kernel.h"
#include "policy/broker/call.h"
#include "policy/capabilities.h"
#include "policy/filter.h"
#include "policy/sandbox/sandbox.h"

struct confinement {
	const struct profile *profile; /* NULL if it takes nothing away */
	bool listens, must_listen;
	struct capability_plan capabilities;
	struct sock_fprog program; /* empty if no call is refused */
};

static int check_exec(const struct profile *profile, struct err *e)
{
	const struct profile_rule *exec = profile_syscall_rule(profile, "execve");

	if (!exec->allow)
		return err_set(e, ERR_INVALID, 0,
			       "%s refuses execve, so no plugin could start; allow it, or add "
			       "'extends: " PROFILE_DEFAULT "'",
			       exec->origin);
	return 0;
}

/* Until the exec nobody answers the listener, so what comes before it must not go there. */
static int check_handover(const struct profile *profile, struct err *e)
{
	static const char *const calls[] = { "sendmsg", "write", "exit_group", "execve" };

	for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
		const struct profile_rule *rule = profile_syscall_rule(profile, calls[i]);

		if (!profile_rule_always_allows(rule))
			return err_set(e, ERR_INVALID, 0,
				       "%s restricts %s, which nssup needs to start a plugin under "
				       "the broker or to learn; allow it",
				       rule->origin, calls[i]);
	}
	return 0;
}

int confine_check(const struct profile *profile, struct err *e)
{
	static const uint32_t arches[] = { AUDIT_ARCH_X86_64, AUDIT_ARCH_AARCH64 };

	if (check_exec(profile, e) < 0 || (profile->brokered && check_handover(profile, e) < 0))
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(arches); i++) {
		struct sock_fprog program;

		if (filter_compile(profile, arches[i], FILTER_REPORTING, &program, e) < 0)
			return -1;
		free(program.filter);
	}
	return 0;
}

/* The kernel looks at the flags before it looks for the program. */
static bool kernel_takes(unsigned flags)
{
	return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, NULL) < 0 && errno == EFAULT;
}

static int prepare_listener(struct confinement *confinement, const struct profile *profile,
			    bool learning, struct err *e)
{
	confinement->must_listen = profile->brokered || learning;
	confinement->listens = check_handover(profile, e) == 0;
	if (!confinement->must_listen)
		return 0;
	if (!confinement->listens)
		return -1;
	if (!kernel_takes(SECCOMP_FILTER_FLAG_NEW_LISTENER |
			  SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV))
		return err_set(e, ERR_STATE, 0,
			       "it needs seccomp with SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV of "
			       "Linux 5.19, which this kernel lacks");
	return profile->brokered ? sandbox_check(e) ?: broker_check(e) : 0;
}

static int prepare(struct confinement *confinement, const struct profile *profile, bool learning,
		   struct err *e)
{
	if (!profile_confines(profile) && !learning)
		return 0;
	confinement->profile = profile;

	if (check_exec(profile, e) < 0 || prepare_listener(confinement, profile, learning, e) < 0)
		return -1;

	enum filter_mode mode = confinement->listens ? FILTER_REPORTING : FILTER_SILENT;
	if ((profile_filters_syscalls(profile) || learning) &&
	    (kernel_require(KERNEL_SECCOMP, e) < 0 ||
	     filter_compile(profile, seccomp_arch_native(), learning ? FILTER_LEARNING : mode,
			    &confinement->program, e) < 0))
		return -1;
	return capabilities_plan(profile_capability_mask(profile), &confinement->capabilities, e);
}

struct confinement *confine_prepare(const struct profile *profile, bool learning, struct err *e)
{
	struct confinement *confinement = err_calloc(sizeof(*confinement), e);

	if (confinement && prepare(confinement, profile, learning, e) < 0) {
		err_prepend(e, "cannot use profile '%s'", profile->name);
		confine_free(confinement);
		return NULL;
	}
	return confinement;
}

/* Not seccomp_load(), which in libseccomp 2.5 cannot set WAIT_KILLABLE_RECV. Without SPEC_ALLOW,
 * kernels before 5.16 slow every filtered process with a mitigation. */
static int load(const struct sock_fprog *program, unsigned flags)
{
	return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
			    SECCOMP_FILTER_FLAG_SPEC_ALLOW | flags, program);
}

static int load_filter(const struct confinement *confinement, int socket, struct err *e)
{
	unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER |
			 (confinement->must_listen ? SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV : 0);

	if (FAULT_INJECTED("confine.filter"))
		return err_sys(e, "cannot load the seccomp filter");

	/* It closes at the exec: close() may be a refused call. */
	int listener = confinement->listens ? load(&confinement->program, flags) : -1;
	if (listener >= 0)
		return fd_send_with(socket, "", 1, listener) < 0
			       ? err_sys(e, "cannot pass the listener on")
			       : 0;
	if (confinement->must_listen && errno == EBUSY)
		return err_set(e, ERR_STATE, 0,
			       "nssup runs under a seccomp filter that has a listener, and the "
			       "kernel allows no second one");

	if (confinement->must_listen)
		return err_sys(e, "cannot load the seccomp filter");

	/* Refusals then go without a line in the log. The exec frees the program: free() may make a
	 * refused call. */
	struct sock_fprog silent = confinement->program;
	if (confinement->listens && filter_compile(confinement->profile, seccomp_arch_native(),
						   FILTER_SILENT, &silent, e) < 0)
		return -1;
	return load(&silent, 0) < 0 ? err_sys(e, "cannot load the seccomp filter") : 0;
}

int confine_apply(const struct confinement *confinement, int socket, struct err *e)
{
	if (!confinement->profile)
		return 0;
	if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0)
		return err_sys(e, "cannot set no_new_privs");
	if (capabilities_apply(&confinement->capabilities, e) < 0)
		return -1;

	/* The filter comes last, so that a profile need not allow the calls above. */
	return confinement->program.len ? load_filter(confinement, socket, e) : 0;
}

void confine_free(struct confinement *confinement)
{
	if (confinement)
		free(confinement->program.filter);
	free(confinement);
}
