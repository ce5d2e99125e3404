#include "nsutil/kernel.h"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The newest first, so that a message names a kernel that is enough. */
static const struct call {
	enum kernel_call bit;
	bool privileged; /* it looks at capabilities first, so EPERM need not be a filter's */
	long number;
	const char *name, *since;
} known[] = {
	{ KERNEL_MOUNT_SETATTR, false, SYS_mount_setattr, "mount_setattr", "5.12" },
	{ KERNEL_PIDFD_GETFD, false, SYS_pidfd_getfd, "pidfd_getfd", "5.6" },
	{ KERNEL_OPENAT2, false, SYS_openat2, "openat2", "5.6" },
	{ KERNEL_PIDFD_OPEN, false, SYS_pidfd_open, "pidfd_open", "5.3" },
	{ KERNEL_OPEN_TREE, false, SYS_open_tree, "open_tree", "5.2" },
	{ KERNEL_MOVE_MOUNT, true, SYS_move_mount, "move_mount", "5.2" },
	{ KERNEL_FSOPEN, true, SYS_fsopen, "fsopen", "5.2" },
	{ KERNEL_FSCONFIG, false, SYS_fsconfig, "fsconfig", "5.2" },
	{ KERNEL_FSMOUNT, true, SYS_fsmount, "fsmount", "5.2" },
	{ KERNEL_PIDFD_SEND_SIGNAL, false, SYS_pidfd_send_signal, "pidfd_send_signal", "5.1" },
	{ KERNEL_STATX, false, SYS_statx, "statx", "4.11" },
	{ KERNEL_SECCOMP, false, SYS_seccomp, "seccomp", "3.17" },
};

bool kernel_grants(int capability)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return syscall(SYS_capget, &header, held) == 0 &&
	       (held[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability));
}

bool kernel_lacks(unsigned calls, struct kernel_lack *lack)
{
	for (const struct call *call = known; call < known + ARRAY_SIZE(known); call++) {
		/* With such arguments each of them fails at once. */
		if (!(calls & call->bit) || syscall(call->number, -1L, -1L, -1L, -1L, -1L) >= 0)
			continue;
		*lack = (struct kernel_lack){ call->name, call->since, errno == EPERM };
		if (errno == ENOSYS ||
		    (lack->refused && (!call->privileged || kernel_grants(CAP_SYS_ADMIN))))
			return true;
	}
	return false;
}

int kernel_require(unsigned calls, struct err *e)
{
	struct kernel_lack lack;

	if (!kernel_lacks(calls, &lack))
		return 0;
	if (lack.refused)
		return err_set(e, ERR_STATE, 0,
			       "it needs the system call %s, which is refused; allow it in the "
			       "container's seccomp profile",
			       lack.name);
	return err_set(e, ERR_STATE, 0,
		       "it needs the system call %s, which is missing; use Linux %s or later, with "
		       "a seccomp profile that allows the call",
		       lack.name, lack.since);
}
