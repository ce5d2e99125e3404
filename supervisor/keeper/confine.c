#include <grp.h>
#include <linux/securebits.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "policy/capabilities.h"
#include "supervisor/keeper/keeper.h"

/* The kernel has checked a caller's rights on the keeper's mount, and no request names its groups
 * or capabilities. So the keeper takes the caller's ids, and passes the same checks with these. */
#define CAPABILITIES                                                                               \
	(BIT(CAP_CHOWN) | BIT(CAP_DAC_OVERRIDE) | BIT(CAP_FOWNER) | BIT(CAP_FSETID) |              \
	 BIT(CAP_MKNOD) | BIT(CAP_SETFCAP) | BIT(CAP_SETGID) | BIT(CAP_SETUID))
#define OPTIONAL (BIT(CAP_MKNOD) | BIT(CAP_SETFCAP))

/* clang-format off */
static const char *const calls[] = {
	/* Files, by descriptor or beneath one. */
	"chmod", "close", "faccessat2", "fallocate", "fchmodat", "fchownat", "fcntl", "fcntl64",
	"fdatasync", "flock", "fstat", "fstat64", "fstatat64", "fstatfs", "fstatfs64", "fsync",
	"ftruncate", "ftruncate64", "getdents64", "getxattr", "linkat", "listxattr", "lseek",
	"_llseek", "mkdirat", "mknodat", "newfstatat", "open", "openat", "pread64", "pwrite64",
	"pwritev2", "read", "readlinkat", "removexattr", "renameat", "renameat2",
	"setxattr", "statx", "symlinkat", "truncate", "truncate64", "umask", "unlinkat",
	"utimensat", "utimensat_time64", "write", "writev", "setfsgid", "setfsgid32",
	"setfsuid", "setfsuid32",
	/* nssup's connections. */
	"accept4", "eventfd2", "poll", "ppoll", "recvmsg", "sendmsg",
	/* Memory, threads and time. */
	"brk", "clock_gettime", "clock_gettime64", "clock_nanosleep", "exit", "exit_group", "futex",
	"futex_time64", "getpid", "getrandom", "gettid", "madvise", "mmap", "mmap2", "mprotect",
	"mremap", "munmap", "restart_syscall", "rseq", "rt_sigaction", "rt_sigprocmask",
	"rt_sigreturn", "sched_yield", "set_robust_list", "sigreturn",
#ifdef NSSUP_FAULT_POINTS
	"sched_getaffinity", "sigaltstack", /* for the sanitizers */
#endif
};
/* clang-format on */

/* With ENOSYS, the C library goes from clone3() back to clone(), whose flags a filter can see. */
static int filter_calls(struct err *e)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
	int failed = filter ? 0 : -ENOMEM;

	for (size_t i = 0; !failed && i < ARRAY_SIZE(calls); i++)
		failed = seccomp_rule_add(filter, SCMP_ACT_ALLOW,
					  seccomp_syscall_resolve_name(calls[i]), 0);
	failed = failed
			 ?: seccomp_rule_add(
				    filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
				    SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD));
	failed = failed
			 ?: seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(unshare), 1,
					     SCMP_A0(SCMP_CMP_EQ, CLONE_FS, 0));
	failed = failed
			 ?: seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(tgkill), 1,
					     SCMP_A0(SCMP_CMP_EQ, getpid(), 0));
	failed = failed ?: seccomp_load(filter);
	seccomp_release(filter);
	return failed ? err_set(e, ERR_STATE, -failed, "it cannot filter its system calls") : 0;
}

int keeper_confine(struct err *e)
{
	uint64_t held;

	if (capabilities_held(&held, e) < 0)
		return -1;
	if (geteuid() != 0 || (CAPABILITIES & ~OPTIONAL & ~held))
		return err_set(e, ERR_STATE, 0,
			       "it must be root, with CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, "
			       "CAP_FSETID, CAP_SETGID and CAP_SETUID");
	if (chdir("/proc/self/fd") < 0 || chroot(".") < 0)
		return err_sys(e,
			       "it cannot give up its root directory, which takes CAP_SYS_CHROOT");
	if (prctl(PR_SET_SECUREBITS, (long)SECBIT_NO_SETUID_FIXUP) < 0)
		return err_sys(e, "it cannot keep its capabilities, which takes CAP_SETPCAP");
	/* Some daemons look up the groups of the process that asks. */
	if (getgroups(0, NULL) > 0 && setgroups(0, NULL) < 0)
		return err_sys(e, "it cannot leave its groups");
	if (capabilities_apply(&(struct capability_plan){ .keep = CAPABILITIES & held }, e) < 0)
		return -1;
	return filter_calls(e);
}
