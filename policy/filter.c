#include "policy/filter.h"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <string.h>

#include "policy/names.h"

enum {
	NUMBER_LIMIT = 1024, /* above every call's number on the two architectures */
	X32_SYSCALL_BIT = 0x40000000
};

/* The calls from `first` up to the next run's `first`. */
struct run {
	uint32_t first;
	const struct profile_rule *rule;
};

/* BPF jumps only forwards, so the program is written from its end: every jump's target is then
 * already in place. `length` goes on counting when the buffer is full. */
struct builder {
	const struct profile_rule *by_number[NUMBER_LIMIT + 1];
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

static void prepend_verdict(struct builder *b, const struct profile_rule *rule)
{
	if (!profile_rule_always_allows(rule))
		prepend(b, BPF_RET | BPF_K, SECCOMP_RET_ERRNO | rule->error);
	if (!rule->allow)
		return;

	size_t refusal = b->length;
	prepend(b, BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	prepend_half_test(b, &rule->when, 1, refusal);
	prepend_half_test(b, &rule->when, 0, refusal);
}

/* Expects the call's number in the accumulator. */
static void prepend_search(struct builder *b, const struct run *runs, size_t count)
{
	if (count == 1) {
		prepend_verdict(b, runs->rule);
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

/* The last run is always that of `others`, and has no end. */
static size_t find_runs(struct builder *b, const struct profile_rule *others)
{
	size_t count = 0;

	for (uint32_t number = 0; number <= NUMBER_LIMIT; number++) {
		const struct profile_rule *rule = b->by_number[number] ?: others;

		if (count == 0 || !same_verdict(b->runs[count - 1].rule, rule))
			b->runs[count++] = (struct run){ number, rule };
	}
	return count;
}

int filter_compile(const struct profile *profile, uint32_t arch, struct sock_fprog *program,
		   struct err *e)
{
	if (arch != AUDIT_ARCH_X86_64 && arch != AUDIT_ARCH_AARCH64)
		return err_set(e, ERR_STATE, 0,
			       "system calls are filtered only on x86-64 and arm64");

	AUTO_FREE struct builder *b = calloc(1, sizeof(*b));
	if (!b)
		return err_nomem(e);
	if (number_calls(b, profile, arch, e) < 0)
		return -1;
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
