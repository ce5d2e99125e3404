/* Runs filters in an interpreter, so that both architectures are tested on either. */
#include <linux/audit.h>
#include <linux/fs.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include "policy/filter.h"
#include "policy/ioctls.h"

#include <cmocka.h>

#include "nsutil/text.h"

enum {
	NUMBERS = 600,
	RULES = 6
};

static const uint32_t arches[] = { AUDIT_ARCH_X86_64, AUDIT_ARCH_AARCH64 };

struct filter_run {
	uint32_t action;
	unsigned steps;
	bool read_arguments;
};

static struct filter_run interpret(const struct sock_fprog *program, struct seccomp_data data)
{
	struct filter_run outcome = { 0 };
	uint32_t value = 0;

	for (size_t at = 0;; at++) {
		assert_in_range(at, 0, program->len - 1);
		struct sock_filter op = program->filter[at];

		outcome.steps++;
		switch (op.code) {
		case BPF_LD | BPF_W | BPF_ABS:
			assert_in_range(op.k, 0, sizeof(data) - sizeof(value));
			memcpy(&value, (char *)&data + op.k, sizeof(value));
			outcome.read_arguments |= op.k >= offsetof(struct seccomp_data, args);
			break;
		case BPF_ALU | BPF_AND | BPF_K:
			value &= op.k;
			break;
		case BPF_JMP | BPF_JA:
			at += op.k;
			break;
		case BPF_JMP | BPF_JEQ | BPF_K:
			at += value == op.k ? op.jt : op.jf;
			break;
		case BPF_JMP | BPF_JGT | BPF_K:
			at += value > op.k ? op.jt : op.jf;
			break;
		case BPF_JMP | BPF_JGE | BPF_K:
			at += value >= op.k ? op.jt : op.jf;
			break;
		default:
			assert_int_equal(op.code, BPF_RET | BPF_K);
			outcome.action = op.k;
			return outcome;
		}
	}
}

static uint32_t action(const struct sock_fprog *program, uint32_t arch, int nr, uint64_t arg)
{
	struct seccomp_data data = { .nr = nr, .arch = arch, .args = { arg } };

	return interpret(program, data).action;
}

static uint32_t answer(int error)
{
	return error ? SECCOMP_RET_ERRNO | error : SECCOMP_RET_ALLOW;
}

static struct sock_fprog compile(const struct profile *profile, uint32_t arch)
{
	struct sock_fprog program;
	struct err e;

	assert_non_null(profile);
	assert_int_equal(filter_compile(profile, arch, FILTER_SILENT, &program, &e), 0);
	return program;
}

static struct sock_fprog compile_default(uint32_t arch)
{
	struct err e;
	struct profile *profile = profile_load("default", &e);
	struct sock_fprog program = compile(profile, arch);

	profile_free(profile);
	return program;
}

static void default_answers_by_the_kernels_numbers(void **state)
{
	static const struct {
		int nr[2];
		uint64_t arg;
		int error;
	} calls[] = {
		{ { 165, 40 }, 0, 0 },                               /* mount */
		{ { 313, 273 }, 0, EPERM },                          /* finit_module */
		{ { 101, 117 }, 0, EPERM },                          /* ptrace */
		{ { 56, 220 }, CLONE_VM | CLONE_NEWNS, 0 },          /* clone */
		{ { 56, 220 }, CLONE_NEWUSER | CLONE_NEWNS, EPERM }, /* clone */
		{ { 272, 97 }, CLONE_NEWUSER | 1ULL << 40, EPERM },  /* unshare */
		{ { 435, 435 }, 0, ENOSYS },                         /* clone3 */
		{ { 5000, 335 }, 0, ENOSYS },
		{ { -1, -1 }, 0, ENOSYS },
	};

	(void)state;
	for (size_t a = 0; a < ARRAY_SIZE(arches); a++) {
		struct sock_fprog program = compile_default(arches[a]);

		for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
			assert_int_equal(action(&program, arches[a], calls[i].nr[a], calls[i].arg),
					 answer(calls[i].error));
		free(program.filter);
	}
}

static void calls_newer_than_libseccomp_have_their_rules(void **state)
{
	uint32_t arch = seccomp_arch_native();
	struct sock_fprog program = compile_default(arch);

	(void)state;
	assert_int_equal(action(&program, arch, 457, 0), SECCOMP_RET_ALLOW); /* statmount */
	assert_int_equal(action(&program, arch, 467, 0), SECCOMP_RET_ALLOW); /* open_tree_attr */
	free(program.filter);
}

static void other_abis_are_closed(void **state)
{
	struct sock_fprog x86 = compile_default(AUDIT_ARCH_X86_64);
	struct sock_fprog arm = compile_default(AUDIT_ARCH_AARCH64);

	(void)state;
	for (int nr = 0; nr < NUMBERS; nr++) {
		assert_int_equal(action(&x86, AUDIT_ARCH_I386, nr, 0), SECCOMP_RET_KILL_PROCESS);
		assert_int_equal(action(&x86, AUDIT_ARCH_X86_64, nr | 0x40000000, 0),
				 SECCOMP_RET_KILL_PROCESS);
		assert_int_equal(action(&arm, AUDIT_ARCH_ARM, nr, 0), SECCOMP_RET_KILL_PROCESS);
	}
	free(x86.filter);
	free(arm.filter);
}

/* The kernel skips the filter for a call that it allows without a look at the arguments. */
static void default_is_cheap(void **state)
{
	(void)state;
	for (size_t a = 0; a < ARRAY_SIZE(arches); a++) {
		struct sock_fprog program = compile_default(arches[a]);
		unsigned conditional = 0;

		for (int nr = 0; nr < NUMBERS; nr++) {
			struct filter_run outcome = interpret(
				&program, (struct seccomp_data){ .nr = nr, .arch = arches[a] });

			assert_in_range(outcome.steps, 1, 28);
			conditional += outcome.read_arguments;
		}
		assert_int_equal(conditional, 2);
		free(program.filter);
	}
}

static uint64_t random_bits(void)
{
	static unsigned short seed[3] = { 1, 2, 3 };
	uint64_t high = (uint32_t)jrand48(seed);

	return high << 32 | (uint32_t)jrand48(seed);
}

static struct profile_condition random_condition(void)
{
	static const uint64_t halves[] = { UINT32_MAX, (uint64_t)UINT32_MAX << 32, UINT64_MAX };
	uint64_t mask = random_bits() % 4 ? random_bits() & halves[random_bits() % 3] : UINT64_MAX;

	return (struct profile_condition){ random_bits() % 3, mask, random_bits() & mask };
}

static uint32_t expected_action(const struct profile *profile, enum filter_mode mode,
				const char *name, const struct seccomp_data *data)
{
	const struct profile_rule *rule = profile_syscall_rule(profile, name);

	if (!rule->allow || (data->args[rule->when.arg] & rule->when.mask) != rule->when.equals) {
		bool silent = mode == FILTER_SILENT || filter_rule_is_fallback(rule);

		return silent ? answer(rule->error) : SECCOMP_RET_USER_NOTIF;
	}

	bool listens = strcmp(name, "mount") == 0 || strcmp(name, "umount2") == 0 ||
		       (strcmp(name, "ioctl") == 0 && brokered_ioctl_find(data->args[1]));
	if (mode == FILTER_LEARNING)
		listens = !text_is_among(name, filter_essential_calls);
	else if (!profile->brokered)
		listens = false;
	return listens ? SECCOMP_RET_USER_NOTIF : SECCOMP_RET_ALLOW;
}

static void check_call(const struct sock_fprog *program, const struct profile *profile,
		       enum filter_mode mode, struct seccomp_data data)
{
	AUTO_FREE char *known = seccomp_syscall_resolve_num_arch(data.arch, data.nr);
	const char *name = known ?: "";
	const struct profile_condition *when = &profile_syscall_rule(profile, name)->when;
	const struct brokered_ioctl *row = brokered_ioctls;

	for (int i = 0; i < (strcmp(name, "ioctl") == 0 ? 2000 : 40); i++) {
		row = row[1].name ? row + 1 : brokered_ioctls;
		/* A match, or one bit away from it. */
		data.args[1] = row->request ^ (random_bits() & 1) << random_bits() % 64;
		data.args[when->arg] = (data.args[when->arg] & ~when->mask) | when->equals;
		data.args[when->arg] ^= (random_bits() & 1) << random_bits() % 64;
		assert_int_equal(interpret(program, data).action,
				 expected_action(profile, mode, name, &data));
	}
}

static void check_random_profile(uint32_t arch, enum filter_mode mode)
{
	struct profile_rule others = { .names_all = true,
				       .allow = random_bits() & 1,
				       .error = EPERM };
	struct profile_rule rules[RULES] = { { .error = EPERM },
					     { .error = ENOSYS },
					     { .allow = true } };
	struct profile profile = { .other_syscalls = &others, .brokered = random_bits() % 4 };
	struct sock_fprog program;
	struct err e;

	for (size_t i = 3; i < RULES; i++)
		rules[i] = (struct profile_rule){ .allow = true,
						  .error = i % 2 ? EPERM : EACCES,
						  .when = random_condition() };
	for (int nr = 0; nr < NUMBERS; nr++) {
		AUTO_FREE char *name = seccomp_syscall_resolve_num_arch(arch, nr);
		size_t choice = random_bits() % (RULES + 1);

		/* The brokered calls have the most cases, so they get a rule more often. */
		if (name && choice < RULES &&
		    (text_is_among(name, filter_brokered_calls) || random_bits() % 8 == 0))
			assert_int_equal(profile_set_syscall(&profile, name, &rules[choice]), 0);
	}
	assert_int_equal(filter_compile(&profile, arch, mode, &program, &e), 0);
	for (int nr = 0; nr < NUMBERS; nr++)
		check_call(&program, &profile, mode,
			   (struct seccomp_data){ .nr = nr, .arch = arch });
	free(program.filter);
	free(profile.syscalls);
}

static void random_profiles_decide_as_their_rules_say(void **state)
{
	(void)state;
	for (size_t round = 0; round < 60; round++)
		check_random_profile(arches[round % ARRAY_SIZE(arches)],
				     round % (FILTER_LEARNING + 1));
}

static void test_what_goes_to_the_listener(void **state)
{
	(void)state;
	struct err e;
	struct profile *profile = profile_load("strict", &e);

	assert_non_null(profile);
	for (size_t i = 0; i < ARRAY_SIZE(arches); i++) {
		const struct {
			const char *name;
			uint64_t second_argument;
			uint32_t action;
		} cases[] = {
			{ "mount", 0, SECCOMP_RET_USER_NOTIF },
			{ "umount2", 0, SECCOMP_RET_USER_NOTIF },
			{ "ioctl", FITRIM, SECCOMP_RET_USER_NOTIF },
			{ "ioctl", FIFREEZE | UINT64_C(1) << 32, SECCOMP_RET_USER_NOTIF },
			{ "ioctl", BLKGETSIZE64, SECCOMP_RET_ALLOW },
			{ "read", 0, SECCOMP_RET_ALLOW },
			{ "bpf", 0, SECCOMP_RET_USER_NOTIF },
			{ "personality", 0, SECCOMP_RET_USER_NOTIF },
			{ "fsopen", 0, SECCOMP_RET_ERRNO | ENOSYS },
			{ "clone3", 0, SECCOMP_RET_ERRNO | ENOSYS },
		};
		struct sock_fprog program;

		assert_int_equal(filter_compile(profile, arches[i], FILTER_REPORTING, &program, &e),
				 0);
		for (size_t c = 0; c < ARRAY_SIZE(cases); c++) {
			struct seccomp_data data = { .nr = seccomp_syscall_resolve_name_arch(
							     arches[i], cases[c].name),
						     .arch = arches[i],
						     .args = { 0, cases[c].second_argument } };

			assert_int_equal(interpret(&program, data).action, cases[c].action);
			data.arch =
				arches[i] == AUDIT_ARCH_X86_64 ? AUDIT_ARCH_I386 : AUDIT_ARCH_ARM;
			assert_int_equal(interpret(&program, data).action,
					 SECCOMP_RET_KILL_PROCESS);
		}
		free(program.filter);
	}
	profile_free(profile);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_what_goes_to_the_listener),
		cmocka_unit_test(default_answers_by_the_kernels_numbers),
		cmocka_unit_test(other_abis_are_closed),
		cmocka_unit_test(default_is_cheap),
		cmocka_unit_test(calls_newer_than_libseccomp_have_their_rules),
		cmocka_unit_test(random_profiles_decide_as_their_rules_say),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
