#include "policy/filter.h"

#include <linux/audit.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/text.h"
#include "policy/ioctls.h"
#include "policy/names.h"

enum {
	API_LEVEL_WITH_NOTIFY = 5,
	OPTIMIZE_BINARY_TREE = 2,
	IOCTL_REQUEST_ARG = 1
};

const char *const filter_essential_calls[] = {
	"close",          "execve",       "exit",    "exit_group", "futex", "restart_syscall",
	"rt_sigprocmask", "rt_sigreturn", "sendmsg", "write",      NULL
};

const char *const filter_brokered_calls[] = { "mount", "umount2", "ioctl", NULL };

bool filter_rule_is_fallback(const struct profile_rule *rule)
{
	return !rule->allow && rule->error == ENOSYS && !rule->names_all;
}

enum filter_route filter_route(const struct profile *profile, const char *call)
{
	if (!profile->brokered || !text_is_among(call, filter_brokered_calls))
		return ROUTE_KERNEL;
	return strcmp(call, "ioctl") == 0 ? ROUTE_BY_REQUEST : ROUTE_LISTENER;
}

/* A case cannot say "any request but these". So the requests whose bits under `mask` are `prefix`
 * are halved until a half holds none of the broker's, or just one request. */
static int split_requests(const struct profile_condition *when, uint32_t mask, uint32_t prefix,
			  filter_case_fn *add, void *arg)
{
	const struct brokered_ioctl *row = brokered_ioctls;
	uint32_t wider = mask >> 1 | 1U << 31;

	while (row->name && (row->request & mask) != prefix)
		row++;
	if (row->name && wider != mask)
		return split_requests(when, wider, prefix, add, arg)
			       ?: split_requests(when, wider, prefix | (wider ^ mask), add, arg);

	struct filter_case half = {
		.action = row->name ? SCMP_ACT_NOTIFY : SCMP_ACT_ALLOW,
		.test_count = when->mask && when->arg != IOCTL_REQUEST_ARG ? 2 : 1,
		.tests = { SCMP_CMP(IOCTL_REQUEST_ARG, SCMP_CMP_MASKED_EQ, mask, prefix),
			   SCMP_CMP(when->arg, SCMP_CMP_MASKED_EQ, when->mask, when->equals) },
	};
	/* libseccomp takes one test for each argument. */
	if (when->arg == IOCTL_REQUEST_ARG) {
		if ((when->equals ^ prefix) & when->mask & mask)
			return 0;
		half.tests[0].datum_a |= when->mask;
		half.tests[0].datum_b |= when->equals;
	}
	return add(arg, &half);
}

int filter_split_rule(const struct profile_rule *rule, enum filter_route route, filter_case_fn *add,
		      void *arg)
{
	const struct profile_condition *when = &rule->when;
	struct filter_case refused = { .action = SCMP_ACT_ERRNO(rule->error) };
	struct filter_case allowed = {
		.action = route == ROUTE_KERNEL ? SCMP_ACT_ALLOW : SCMP_ACT_NOTIFY,
		.test_count = when->mask ? 1 : 0,
		.tests = { SCMP_CMP(when->arg, SCMP_CMP_MASKED_EQ, when->mask, when->equals) },
	};

	if (!rule->allow)
		return add(arg, &refused);

	refused.test_count = 1;
	/* libseccomp 2.5 drops cases of two tests that stand beside a "not equal". */
	if (when->mask == UINT64_MAX && route != ROUTE_BY_REQUEST) {
		allowed.tests[0] = SCMP_CMP(when->arg, SCMP_CMP_EQ, when->equals, 0);
		refused.tests[0] = SCMP_CMP(when->arg, SCMP_CMP_NE, when->equals, 0);
		return add(arg, &allowed) ?: add(arg, &refused);
	}

	int result = route == ROUTE_BY_REQUEST ? split_requests(when, 0, 0, add, arg)
					       : add(arg, &allowed);
	/* There is no masked "not equal", but the condition fails if any one bit differs. */
	for (uint64_t bit = 1; bit && result == 0; bit <<= 1) {
		refused.tests[0] =
			SCMP_CMP(when->arg, SCMP_CMP_MASKED_EQ, bit, ~when->equals & bit);
		if (when->mask & bit)
			result = add(arg, &refused);
	}
	return result;
}

struct filter_builder {
	scmp_filter_ctx filter;
	uint32_t arch, default_action;
	enum filter_mode mode;
	int number;   /* of the call that is being added... */
	bool reports; /* ...and whether its refusals go to the listener */
};

static int add_case(void *arg, const struct filter_case *next)
{
	const struct filter_builder *b = arg;
	uint32_t action =
		b->reports && next->action != SCMP_ACT_ALLOW ? SCMP_ACT_NOTIFY : next->action;

	/* libseccomp refuses a rule that repeats the default. */
	if (action == b->default_action)
		return 0;
	return seccomp_rule_add_array(b->filter, action, b->number, next->test_count, next->tests);
}

static int add_call(struct filter_builder *b, const struct profile *profile, const char *name)
{
	const struct profile_rule *rule = profile_syscall_rule(profile, name);
	enum filter_route route = filter_route(profile, name);

	/* libseccomp takes native numbers, and translates those that it knows by name. */
	b->number = names_syscall_number(b->arch, name);
	if (b->number >= 0 && b->arch != seccomp_arch_native())
		b->number = seccomp_syscall_resolve_name(name);
	if (b->number == __NR_SCMP_ERROR)
		return 0;
	if (b->mode == FILTER_LEARNING)
		route = text_is_among(name, filter_essential_calls) ? ROUTE_KERNEL : ROUTE_LISTENER;
	b->reports = b->mode != FILTER_SILENT && !filter_rule_is_fallback(rule);
	return filter_split_rule(rule, route, add_case, b);
}

/* Writes the program to `fd`. Returns 0, or minus an errno. */
static int build(struct filter_builder *b, const struct profile *profile, int fd)
{
	const char *const *rerouted =
		b->mode == FILTER_LEARNING ? filter_essential_calls : filter_brokered_calls;
	int result = seccomp_arch_remove(b->filter, SCMP_ARCH_NATIVE);

	result = result ?: seccomp_arch_add(b->filter, b->arch);
	result = result
			 ?: seccomp_attr_set(b->filter, SCMP_FLTATR_ACT_BADARCH,
					     SCMP_ACT_KILL_PROCESS);
	result = result
			 ?: seccomp_attr_set(b->filter, SCMP_FLTATR_CTL_OPTIMIZE,
					     OPTIMIZE_BINARY_TREE);
	for (size_t i = 0; result == 0 && i < profile->syscall_count; i++)
		result = add_call(b, profile, profile->syscalls[i].name);
	/* The default action is wrong for these even if the profile does not name them. */
	for (const char *const *name = rerouted; result == 0 && *name; name++)
		if (profile_syscall_rule(profile, *name) == profile->other_syscalls)
			result = add_call(b, profile, *name);
	return result ?: seccomp_export_bpf(b->filter, fd);
}

static uint32_t default_action(const struct profile_rule *others, enum filter_mode mode)
{
	if (others->allow)
		return mode == FILTER_LEARNING ? SCMP_ACT_NOTIFY : SCMP_ACT_ALLOW;
	return mode == FILTER_SILENT ? SCMP_ACT_ERRNO(others->error) : SCMP_ACT_NOTIFY;
}

int filter_compile(const struct profile *profile, uint32_t arch, enum filter_mode mode,
		   struct sock_fprog *program, struct err *e)
{
	struct filter_builder b = { .arch = arch, .mode = mode };

	if (arch != AUDIT_ARCH_X86_64 && arch != AUDIT_ARCH_AARCH64)
		return err_set(e, ERR_STATE, 0,
			       "system calls are filtered only on x86-64 and arm64");

	AUTO_FD int fd = memfd_create("filter", MFD_CLOEXEC);
	if (fd < 0)
		return err_sys(e, "cannot make a file for its filter");

	/* Or libseccomp would ask this kernel which actions it has. */
	seccomp_api_set(API_LEVEL_WITH_NOTIFY);
	b.default_action = default_action(profile->other_syscalls, mode);
	b.filter = seccomp_init(b.default_action);

	int result = b.filter ? build(&b, profile, fd) : -ENOMEM;
	seccomp_release(b.filter);
	if (result < 0)
		return err_set(e, ERR_INTERNAL, -result, "libseccomp cannot build its filter");

	size_t length = lseek(fd, 0, SEEK_CUR) / sizeof(struct sock_filter);
	if (length > BPF_MAXINSNS)
		return err_set(e, ERR_INVALID, 0,
			       "its filter has %zu instructions and the kernel takes %d; use fewer "
			       "conditions",
			       length, BPF_MAXINSNS);
	lseek(fd, 0, SEEK_SET);
	program->len = length;
	program->filter =
		(void *)fd_read_all(fd, BPF_MAXINSNS * sizeof(struct sock_filter), NULL, e);
	return program->filter ? 0 : -1;
}
