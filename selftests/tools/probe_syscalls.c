/* usage: probe_syscalls [i386|x32]
 *
 * Makes system calls that a filter may refuse, and prints each one's name and errno. Every call
 * has arguments that the kernel rejects, so none does anything, whatever privilege it has.
 * Given an ABI, calls getpid through that instead. */
#include <errno.h>
#include <linux/sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "nsutil/util.h"

enum {
	BAD_ADDRESS = 1, /* NULL means "turn it off" to some calls */
	BAD_CLOCK = 1000,
	BAD_FLAG = 1 << 15,
	BAD_PID = 0x7fffffff
};

#define CALL(name) #name, SYS_##name

static const struct {
	const char *name;
	long number;
	long args[6];
} probes[] = {
	{ CALL(init_module), { BAD_ADDRESS, 0, BAD_ADDRESS } },
	{ CALL(finit_module), { -1, BAD_ADDRESS, BAD_FLAG } },
	{ CALL(delete_module), { BAD_ADDRESS } },
	{ CALL(kexec_load), { 0, 1 << 20, BAD_ADDRESS, BAD_FLAG } },
	{ CALL(kexec_file_load), { -1, -1, 1, BAD_ADDRESS, BAD_FLAG } },
	{ CALL(reboot), { 0, 0, -1 } }, /* no magic numbers */
	{ CALL(bpf), { -1 } },
	{ CALL(ptrace), { -1, BAD_PID } },
	{ CALL(open_by_handle_at), { -1, BAD_ADDRESS } },
	{ CALL(io_uring_setup), { 0, BAD_ADDRESS } },
	{ CALL(io_uring_enter), { -1 } },
	{ CALL(io_uring_register), { -1, -1 } },
	{ CALL(clone), { CLONE_NEWUSER | CLONE_FS } }, /* they exclude each other */
	{ CALL(unshare), { CLONE_NEWUSER | 1 } },
	{ CALL(clone3), { BAD_ADDRESS, 0 } },
	{ CALL(swapon), { BAD_ADDRESS, -1 } },
	{ CALL(swapoff), { BAD_ADDRESS } },
	{ CALL(acct), { BAD_ADDRESS } },
	{ CALL(syslog), { -1 } },
	{ CALL(sethostname), { BAD_ADDRESS, -1 } },
	{ CALL(setdomainname), { BAD_ADDRESS, -1 } },
	{ CALL(settimeofday), { BAD_ADDRESS, BAD_ADDRESS } },
	{ CALL(clock_settime), { BAD_CLOCK, BAD_ADDRESS } },
	{ CALL(clock_adjtime), { BAD_CLOCK, BAD_ADDRESS } },
	{ CALL(adjtimex), { BAD_ADDRESS } },
	{ CALL(pivot_root), { BAD_ADDRESS, BAD_ADDRESS } },
	{ CALL(process_vm_readv), { BAD_PID, 0, 0, 0, 0, BAD_FLAG } },
	{ CALL(process_vm_writev), { BAD_PID, 0, 0, 0, 0, BAD_FLAG } },
	{ CALL(process_madvise), { -1, 0, 0, -1, BAD_FLAG } },
	{ CALL(pidfd_getfd), { -1, -1, BAD_FLAG } },
	{ CALL(kcmp), { BAD_PID, BAD_PID, -1 } },
	{ CALL(perf_event_open), { BAD_ADDRESS, BAD_PID, -1, -1, BAD_FLAG } },
	{ CALL(fanotify_init), { -1, -1 } },
	{ CALL(fanotify_mark), { -1, -1, 0, -1, BAD_ADDRESS } },
	{ CALL(userfaultfd), { -1 } },

	/* The rest are for the default profile to let through. */
	{ "clone_thread", SYS_clone, { CLONE_THREAD } }, /* needs CLONE_SIGHAND */
	{ "unshare_mounts", SYS_unshare, { CLONE_NEWNS | 1 } },
	{ CALL(setns), { -1 } },
	{ CALL(add_key), { BAD_ADDRESS } },
	{ CALL(keyctl), { -1 } },
	{ "fchmodat2", 452, { -1, BAD_ADDRESS, 0, -1 } },
	{ "statmount", 457, { BAD_ADDRESS, BAD_ADDRESS, 0, -1 } },
	{ "listmount", 458, { BAD_ADDRESS, BAD_ADDRESS, 0, -1 } },
	{ "open_tree_attr", 467, { -1, BAD_ADDRESS, -1, BAD_ADDRESS } },
};

static void getpid_through(const char *abi)
{
	long result = -1;

	prctl(PR_SET_DUMPABLE, 0L);
#ifdef __x86_64__
	if (strcmp(abi, "x32") == 0)
		result = syscall(0x40000000 | SYS_getpid);
	else
		__asm__ volatile("int $0x80" : "=a"(result) : "a"(20L) : "r8", "r9", "r10", "r11");
#endif
	printf("%s %ld\n", abi, result);
}

static void probe_all(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(probes); i++) {
		const long *a = probes[i].args;
		long result = syscall(probes[i].number, a[0], a[1], a[2], a[3], a[4], a[5]);

		printf("%s %s\n", probes[i].name, result < 0 ? strerrorname_np(errno) : "success");
	}
}

int main(int argc, char **argv)
{
	if (argc > 1)
		getpid_through(argv[1]);
	else
		probe_all();
	/* LeakSanitizer's exit handler would need ptrace. */
	_exit(fflush(stdout) != 0);
}
