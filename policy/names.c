#include "policy/names.h"

#include <ctype.h>
#include <errno.h>
#include <linux/audit.h>
#include <seccomp.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/capability.h>

#include "nsutil/text.h"

/* Calls that libseccomp 2.5 may not know. Since Linux 5.1 a new call has the same number on every
 * architecture that has it. */
static const struct recent_syscall {
	const char *name;
	int number;
	uint32_t only_arch;
} recent_syscalls[] = {
	{ "uretprobe", 335, AUDIT_ARCH_X86_64 },
	{ "uprobe", 336, AUDIT_ARCH_X86_64 },
	{ "cachestat", 451, 0 },
	{ "fchmodat2", 452, 0 },
	{ "map_shadow_stack", 453, 0 },
	{ "futex_wake", 454, 0 },
	{ "futex_wait", 455, 0 },
	{ "futex_requeue", 456, 0 },
	{ "statmount", 457, 0 },
	{ "listmount", 458, 0 },
	{ "lsm_get_self_attr", 459, 0 },
	{ "lsm_set_self_attr", 460, 0 },
	{ "lsm_list_modules", 461, 0 },
	{ "mseal", 462, 0 },
	{ "setxattrat", 463, 0 },
	{ "getxattrat", 464, 0 },
	{ "listxattrat", 465, 0 },
	{ "removexattrat", 466, 0 },
	{ "open_tree_attr", 467, 0 },
	{ "file_getattr", 468, 0 },
	{ "file_setattr", 469, 0 },
	{ "listns", 470, 0 },
	{ "rseq_slice_yield", 471, 0 },
};

static const struct recent_syscall *find_recent(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(recent_syscalls); i++)
		if (strcmp(recent_syscalls[i].name, name) == 0)
			return &recent_syscalls[i];
	return NULL;
}

bool names_is_syscall(const char *name)
{
	/* libseccomp gives the calls of other architectures negative numbers of their own. */
	return seccomp_syscall_resolve_name(name) != __NR_SCMP_ERROR || find_recent(name);
}

int names_syscall_number(uint32_t arch, const char *name)
{
	int number = seccomp_syscall_resolve_name_arch(arch, name);

	if (number >= 0)
		return number;

	const struct recent_syscall *recent = find_recent(name);
	return recent && (!recent->only_arch || recent->only_arch == arch) ? recent->number : -1;
}

bool names_syscall_name(int number, char *name, size_t size)
{
	uint32_t arch = seccomp_arch_native();
	AUTO_FREE char *known = number < 0 ? NULL : seccomp_syscall_resolve_num_arch(arch, number);
	const char *found = known;

	for (size_t i = 0; !found && number >= 0 && i < ARRAY_SIZE(recent_syscalls); i++)
		if (recent_syscalls[i].number == number &&
		    (recent_syscalls[i].only_arch ?: arch) == arch)
			found = recent_syscalls[i].name;
	snprintf(name, size, "%s", found ?: "");
	return found;
}

int names_capability_number(const char *name)
{
	char full[NAMES_CAPABILITY_SIZE];
	cap_value_t number;

	if (strncasecmp(name, "cap_", 4) == 0)
		name += 4;
	/* cap_from_name() stops at the first character that cannot be part of a name. */
	for (const char *c = name; *c; c++)
		if (!isalpha((unsigned char)*c) && *c != '_')
			return -1;
	snprintf(full, sizeof(full), "cap_%s", name);
	return cap_from_name(full, &number) == 0 ? number : -1;
}

char *names_capability_name(int number, char name[NAMES_CAPABILITY_SIZE])
{
	char *lower = cap_to_name(number);

	snprintf(name, NAMES_CAPABILITY_SIZE, "%s", lower ?: "?");
	cap_free(lower);
	for (char *c = name; *c; c++)
		*c = (char)toupper((unsigned char)*c);
	return name;
}

const char names_errno_choices[] = "EPERM, ENOSYS, EACCES, EINVAL or EOPNOTSUPP";

char *names_capability_list(uint64_t mask, char *out, size_t size)
{
	char name[NAMES_CAPABILITY_SIZE];

	*out = '\0';
	for (int number = 0; mask; number++, mask >>= 1)
		if (mask & 1)
			text_append(out, size, ", ", "%s", names_capability_name(number, name));
	return out;
}

int names_errno_number(const char *name)
{
	static const int errors[] = { EPERM, ENOSYS, EACCES, EINVAL, EOPNOTSUPP };

	for (size_t i = 0; i < ARRAY_SIZE(errors); i++)
		if (strcasecmp(strerrorname_np(errors[i]), name) == 0)
			return errors[i];
	return -1;
}
