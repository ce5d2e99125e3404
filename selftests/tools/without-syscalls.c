/* without-syscalls ERRNO NAME,... [COMMAND...]: runs a command as on an older kernel, or behind a
 * seccomp filter, where those system calls fail with that number. With none, writes the filter. */
#include <err.h>
#include <seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "policy/names.h"

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: without-syscalls ERRNO NAME,... [COMMAND...]");

	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
	uint32_t action = SCMP_ACT_ERRNO(strtoul(argv[1], NULL, 10));

	/* Root can leave no_new_privs unset, as it is on an older kernel. */
	seccomp_attr_set(filter, SCMP_FLTATR_CTL_NNP, geteuid() != 0);
	for (char *name; (name = strsep(&argv[2], ","));) {
		int number = names_syscall_number(seccomp_arch_native(), name);

		if (number < 0 || seccomp_rule_add(filter, action, number, 0) < 0)
			errx(2, "cannot block '%s'", name);
	}
	if (argc == 3) {
		int result = seccomp_export_bpf(filter, STDOUT_FILENO);

		seccomp_release(filter);
		return result < 0;
	}
	if (seccomp_load(filter) < 0)
		errx(2, "cannot load the filter");
	execvp(argv[3], argv + 3);
	err(127, "%s", argv[3]);
}
