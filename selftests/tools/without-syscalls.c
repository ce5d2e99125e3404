/* without-syscalls ERRNO NAME,... COMMAND...: runs a command as on an older kernel, or behind a
 * seccomp filter, where those system calls fail with that number. */
#include <err.h>
#include <seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int resolve(const char *name)
{
	if (strcmp(name, "fchmodat2") == 0) /* newer than some libseccomp */
		return SYS_openat2 + 15;
	return seccomp_syscall_resolve_name(name);
}

int main(int argc, char **argv)
{
	if (argc < 4)
		errx(2, "usage: without-syscalls ERRNO NAME,... COMMAND...");

	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
	uint32_t action = SCMP_ACT_ERRNO(strtoul(argv[1], NULL, 10));

	for (char *name; (name = strsep(&argv[2], ","));) {
		if (seccomp_rule_add(filter, action, resolve(name), 0) < 0)
			errx(2, "cannot block '%s'", name);
	}
	if (seccomp_load(filter) < 0)
		errx(2, "cannot load the filter");
	execvp(argv[3], argv + 3);
	err(127, "%s", argv[3]);
}
