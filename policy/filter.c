#include "policy/filter.h"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <string.h>

#include "policy/ioctls.h"
#include "policy/names.h"

enum {
	NUMBER_LIMIT = 1024, /* above every call's number on the two architectures */
	X32_SYSCALL_BIT = 0x40000000
};

const char *const filter_essential_calls[] = {
	"close",          "execve",       "exit",    "exit_group", "futex", "restart_syscall",
	"rt_sigprocmask", "rt_sigreturn", "sendmsg", "write",      NULL
};

/* Where a call goes that its rule allows. */
enum route {
	ROUTE_KERNEL,
	ROUTE_LISTENER,
	ROUTE_BY_REQUEST /* ioctl */
};

/* The calls from `first` up to the next run's `first`. */
struct run {
	uint32_t first;
	const struct profile_rule *rule;
	enum route route;
};

/* BPF jumps only forwards, so the program is written from its end: every jump's target is then
 * already in place. `length` goes on counting when the buffer is full. */
struct builder {
	const struct profile_rule *by_number[NUMBER_LIMIT + 1];
	enum route routes[NUMBER_LIMIT + 1];
	enum filter_mode mode;
	struct run runs[NUMBER_LIMIT + 1];
	struct sock_filter code[BPF_MAXINSNS];
	size_t length;
};

static void prepend_jump(struct builder *b, uint16_t code, uint32_t k, uint8_t yes, uint8_t no)
{
	if (++b->length <= BPF_MAXINSNS)
		b->code[BPF_MAXINSNS - b->length] = (struct sock_filter)BPF_JUMP(code, k, yes, no);
}

static void prepend(struct builder *b, uint16_t code, uint32_t k)
{
	prepend_jump(b, code, k, 0, 0);
}

static void prepend_load(struct builder *b, size_t offset)
{
	prepend(b, BPF_LD | BPF_W | BPF_ABS, offset);
}

/* Tests one 32-bit half of an argument. Both architectures are little-endian. `refusal` is the
 * builder's length just after the instruction to go to on a mismatch was added. */
static void prepend_half_test(struct builder *b, const struct profile_condition *when,
			      unsigned half, size_t refusal)
{
	uint32_t mask = when->mask >> (32 * half), equals = when->equals >> (32 * half);

	if (!mask)
		return;
	prepend_jump(b, BPF_JMP | BPF_JEQ | BPF_K, equals, 0, b->length - refusal);
	prepend(b, BPF_ALU | BPF_AND | BPF_K, mask);
	prepend_load(b, offsetof(struct seccomp_data, args) + when->arg * sizeof(uint64_t) +
				half * sizeof(uint32_t));
}

bool filter_rule_is_fallback(const struct profile_rule *rule)
{
	return !rule->allow && rule->error == ENOSYS && !rule->names_all;
}

/* A notification ignores the errno beside it, which is there for filter_silence(). */
static uint32_t refusal_of(const struct builder *b, const struct profile_rule *rule)
{
	bool silent = b->mode == FILTER_SILENT || filter_rule_is_fallback(rule);

	return (silent ? SECCOMP_RET_ERRNO : SECCOMP_RET_USER_NOTIF) | rule->error;
}

static void prepend_route(struct builder *b, enum route route)
{
	if (route != ROUTE_KERNEL)
		prepend(b, BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
	if (route == ROUTE_LISTENER)
		return;

	size_t listener = b->length;
	prepend(b, BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	if (route == ROUTE_KERNEL)
		return;
	for (const struct brokered_ioctl *row = brokered_ioctls; row->name; row++)
		prepend_jump(b, BPF_JMP | BPF_JEQ | BPF_K, row->request, b->length - listener, 0);
	prepend_load(b, offsetof(struct seccomp_data, args[1]));
}

static void prepend_verdict(struct builder *b, const struct run *run)
{
	const struct profile_rule *rule = run->rule;

	if (!profile_rule_always_allows(rule))
		prepend(b, BPF_RET | BPF_K, refusal_of(b, rule));
	if (!rule->allow)
		return;

	size_t refusal = b->length;
	prepend_route(b, run->route);
	prepend_half_test(b, &rule->when, 1, refusal);
	prepend_half_test(b, &rule->when, 0, refusal);
}

/* Expects the call's number in the accumulator. */
static void prepend_search(struct builder *b, const struct run *runs, size_t count)
{
	if (count == 1) {
		prepend_verdict(b, runs);
		return;
	}

	size_t middle = count / 2;
	prepend_search(b, runs + middle, count - middle);
	size_t upper = b->length;
	prepend_search(b, runs, middle);

	size_t distance = b->length - upper;
	if (distance <= UINT8_MAX) {
		prepend_jump(b, BPF_JMP | BPF_JGE | BPF_K, runs[middle].first, distance, 0);
	} else {
		prepend(b, BPF_JMP | BPF_JA, distance);
		prepend_jump(b, BPF_JMP | BPF_JGE | BPF_K, runs[middle].first, 0, 1);
	}
}

/* Leaves the call's number in the accumulator. */
static void prepend_abi_check(struct builder *b, uint32_t arch)
{
	if (arch == AUDIT_ARCH_X86_64) {
		/* x32 differs only in its numbers. -1 is a tracer's way to skip a call. */
		prepend(b, BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);
		prepend_jump(b, BPF_JMP | BPF_JEQ | BPF_K, UINT32_MAX, 1, 0);
		prepend_jump(b, BPF_JMP | BPF_JGE | BPF_K, X32_SYSCALL_BIT, 0, 2);
	}
	prepend_load(b, offsetof(struct seccomp_data, nr));
	prepend(b, BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);
	prepend_jump(b, BPF_JMP | BPF_JEQ | BPF_K, arch, 1, 0);
	prepend_load(b, offsetof(struct seccomp_data, arch));
}

static bool same_verdict(const struct profile_rule *a, const struct profile_rule *b)
{
	if (profile_rule_always_allows(a) && profile_rule_always_allows(b))
		return true;
	return a->allow == b->allow && a->error == b->error && a->when.arg == b->when.arg &&
	       a->when.mask == b->when.mask && a->when.equals == b->when.equals;
}

static int number_calls(struct builder *b, const struct profile *profile, uint32_t arch,
			struct err *e)
{
	for (size_t i = 0; i < profile->syscall_count; i++) {
		const struct profile_syscall *call = &profile->syscalls[i];
		int number = names_syscall_number(arch, call->name);

		if (number >= NUMBER_LIMIT)
			return err_set(e, ERR_INTERNAL, 0, "system call %s has the odd number %d",
				       call->name, number);
		if (number >= 0)
			b->by_number[number] = call->rule;
	}
	return 0;
}

static void set_route(struct builder *b, uint32_t arch, const char *name, enum route route)
{
	b->routes[names_syscall_number(arch, name)] = route;
}

static void route_calls(struct builder *b, const struct profile *profile, uint32_t arch)
{
	if (b->mode == FILTER_LEARNING) {
		for (size_t number = 0; number < ARRAY_SIZE(b->routes); number++)
			b->routes[number] = ROUTE_LISTENER;
		for (const char *const *name = filter_essential_calls; *name; name++)
			set_route(b, arch, *name, ROUTE_KERNEL);
	} else if (profile->brokered) {
		set_route(b, arch, "mount", ROUTE_LISTENER);
		set_route(b, arch, "umount2", ROUTE_LISTENER);
		set_route(b, arch, "ioctl", ROUTE_BY_REQUEST);
	}
}

/* The last run is always that of `others`, and has no end. */
static size_t find_runs(struct builder *b, const struct profile_rule *others)
{
	size_t count = 0;

	for (uint32_t number = 0; number <= NUMBER_LIMIT; number++) {
		const struct profile_rule *rule = b->by_number[number] ?: others;
		const struct run *last = count ? &b->runs[count - 1] : NULL;

		if (!last || !same_verdict(last->rule, rule) || last->route != b->routes[number] ||
		    (!profile_rule_always_allows(rule) &&
		     refusal_of(b, last->rule) != refusal_of(b, rule)))
			b->runs[count++] = (struct run){ number, rule, b->routes[number] };
	}
	return count;
}

int filter_compile(const struct profile *profile, uint32_t arch, enum filter_mode mode,
		   struct sock_fprog *program, struct err *e)
{
	if (arch != AUDIT_ARCH_X86_64 && arch != AUDIT_ARCH_AARCH64)
		return err_set(e, ERR_STATE, 0,
			       "system calls are filtered only on x86-64 and arm64");

	AUTO_FREE struct builder *b = calloc(1, sizeof(*b));
	if (!b)
		return err_nomem(e);
	if (number_calls(b, profile, arch, e) < 0)
		return -1;
	b->mode = mode;
	route_calls(b, profile, arch);
	prepend_search(b, b->runs, find_runs(b, profile->other_syscalls));
	prepend_abi_check(b, arch);
	if (b->length > BPF_MAXINSNS)
		return err_set(e, ERR_INVALID, 0,
			       "its filter has %zu instructions and the kernel takes %d; use fewer "
			       "conditions",
			       b->length, BPF_MAXINSNS);

	program->len = b->length;
	program->filter = calloc(b->length, sizeof(*b->code));
	if (!program->filter)
		return err_nomem(e);
	memcpy(program->filter, b->code + BPF_MAXINSNS - b->length, b->length * sizeof(*b->code));
	return 0;
}

void filter_silence(struct sock_fprog *program)
{
	for (struct sock_filter *op = program->filter; op < program->filter + program->len; op++)
		if (op->code == (BPF_RET | BPF_K) &&
		    (op->k & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_USER_NOTIF)
			op->k = SECCOMP_RET_ERRNO | (op->k & SECCOMP_RET_DATA);
}
