#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/stat.h>
#include <unistd.h>

#include "policy/builtin.h"
#include "policy/confine.h"
#include "policy/profile.h"

#include <cmocka.h>

#define HEAD "version: 1\nextends: default\n"
#define CAP(name) (UINT64_C(1) << CAP_##name)

static char scratch[] = "/tmp/nssup-profile-XXXXXX";

static int enter_scratch(void **state)
{
	(void)state;
	return mkdtemp(scratch) ? chdir(scratch) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

static int leave_scratch(void **state)
{
	(void)state;
	return nftw(scratch, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static void write_file(const char *path, const char *text)
{
	FILE *file = fopen(path, "we");

	assert_non_null(file);
	fputs(text, file);
	assert_int_equal(fclose(file), 0);
}

static struct profile *load(const char *name)
{
	struct err e;
	struct profile *profile = profile_load(name, &e);

	if (!profile) {
		fail_msg("%s", e.msg);
		abort();
	}
	return profile;
}

static struct profile *load_text(const char *text)
{
	write_file("p.yaml", text);
	return load("p.yaml");
}

static void assert_refused(const char *name, const char *message)
{
	struct err e;

	if (profile_load(name, &e))
		fail_msg("loaded, in place of: %s", message);
	if (!strstr(e.msg, message))
		fail_msg("got: %s\nin place of: %s", e.msg, message);
	assert_int_equal(e.kind, ERR_INVALID);
}

static void every_builtin_loads_and_describes_itself(void **state)
{
	(void)state;
	assert_non_null(builtin_profiles[0].name);
	for (const struct builtin_profile *b = builtin_profiles; b->name; b++) {
		struct profile *profile = load(b->name);

		assert_non_null(profile->description);
		assert_int_equal(profile_confines(profile), strcmp(b->name, "unconfined") != 0);
		for (size_t i = 1; i < profile->syscall_count; i++)
			assert_true(strcmp(profile->syscalls[i - 1].name,
					   profile->syscalls[i].name) < 0);
		profile_free(profile);
	}
}

static void a_file_overrules_what_it_extends(void **state)
{
	struct profile *base = load("default");
	struct profile *profile =
		load_text(HEAD "capabilities:\n"
			       "  - {allow: net_admin, reason: routes}\n"
			       "  - deny: [CAP_MKNOD]\n"
			       "syscalls:\n"
			       "  - {allow: [ptrace, clone], reason: debug}\n"
			       "  - {deny: mount, errno: EACCES}\n"
			       "  - {allow: socket, when: {arg: 2, equals: 0x10}, reason: x}\n");

	(void)state;
	assert_int_equal(profile_capability_mask(profile),
			 (profile_capability_mask(base) | CAP(NET_ADMIN)) & ~CAP(MKNOD));
	assert_string_equal(profile->capabilities[CAP_NET_ADMIN]->reason, "routes");
	assert_string_equal(profile_syscall_rule(profile, "ptrace")->origin, "p.yaml:7");
	assert_true(profile_rule_always_allows(profile_syscall_rule(profile, "clone")));
	assert_true(profile_rule_always_allows(profile_syscall_rule(profile, "read")));
	assert_false(profile_syscall_rule(profile, "mount")->allow);
	assert_int_equal(profile_syscall_rule(profile, "mount")->error, EACCES);
	assert_int_equal(profile_syscall_rule(profile, "uselib")->error, ENOSYS);

	const struct profile_rule *socket = profile_syscall_rule(profile, "socket");
	assert_int_equal(socket->when.arg, 2);
	assert_int_equal(socket->when.mask, UINT64_MAX);
	assert_int_equal(socket->when.equals, 16);
	assert_int_equal(socket->error, EPERM);
	assert_null(profile->description);
	profile_free(profile);
	profile_free(base);
}

static void all_replaces_everything_inherited(void **state)
{
	struct profile *profile = load_text(HEAD "capabilities:\n"
						 "  - deny: [ALL]\n"
						 "  - {allow: CAP_KILL, reason: x}\n"
						 "syscalls:\n"
						 "  - {allow: all, reason: x}\n");

	(void)state;
	assert_int_equal(profile_capability_mask(profile), CAP(KILL));
	assert_false(profile_filters_syscalls(profile));
	assert_true(profile_confines(profile));
	profile_free(profile);
}

static void modules_add_to_those_inherited(void **state)
{
	struct profile *profile = load_text("version: 1\nextends: ceph\nmodules:\n"
					    "- {load: [dm-crypt, rbd, dm_crypt], reason: mine}\n");
	char text[1024] = HEAD "modules:\n";

	(void)state;
	assert_int_equal(profile->module_count, 3);
	assert_string_equal(profile->modules[0].name, "rbd");
	assert_string_equal(profile->modules[0].rule->reason, "mine");
	assert_string_equal(profile->modules[1].name, "ceph");
	assert_string_equal(profile->modules[2].name, "dm_crypt");
	assert_false(profile_capability_mask(profile) & CAP(SYS_MODULE));
	profile_free(profile);

	for (int count = 1; count <= PROFILE_MAX_MODULES + 1; count++) {
		size_t used = strlen(text);

		profile_free(load_text(text));
		snprintf(text + used, sizeof(text) - used, "- {load: m%d, reason: x}\n", count);
	}
	write_file("p.yaml", text);
	assert_refused("p.yaml", "p.yaml:36: a profile lists at most 32 modules");
}

static void files_as_people_save_them_load(void **state)
{
	struct profile *profile = load_text("\xef\xbb\xbfVersion: \"1\"\r\nEXTENDS: Default\r\n"
					    "capabilities:\r\nSyscalls:\r\n"
					    "- Deny: MOUNT\r\n  Errno: enosys\r\n");

	(void)state;
	assert_false(profile_syscall_rule(profile, "mount")->allow);
	assert_int_equal(profile_syscall_rule(profile, "mount")->error, ENOSYS);
	profile_free(profile);
}

static void faults_are_named_with_their_line(void **state)
{
	static const char *const cases[][2] = {
		{ "", "p.yaml:1: a profile is a map" },
		{ "extends: default\n", "p.yaml:1: a profile needs the line 'version: 1'" },
		{ "modules: []\nversion: 2\n",
		  ":2: this nssup reads profiles of version 1, not 2" },
		{ HEAD "modulez: [rbd]\n", "p.yaml:3: unknown key 'modulez'" },
		{ HEAD "Extends: default\n", "p.yaml:3: " },
		{ HEAD "syscalls: read\n", "p.yaml:3: 'syscalls' must be a list" },
		{ HEAD "syscalls: [read]\n", "p.yaml:3: a rule must look like" },
		{ "version: 1\nextends: [default]\n", "p.yaml:2: 'extends' must be" },
		{ "version: 1\nextends: defualt\n", ":2: unknown profile 'defualt'; use " },
		{ "version: 1\nextends: no.yml\n", "p.yaml:2: cannot read profile 'no.yml'" },
		{ "version: 1\nextends: ./p.yaml\n", "p.yaml:2: 'extends' makes a cycle" },
		{ HEAD "capabilities:\n- deny: CAP_FLY\n", ":4: unknown capability 'CAP_FLY'" },
		{ HEAD "capabilities:\n- deny: 21\n", ":4: unknown capability '21'" },
		{ HEAD "capabilities:\n- deny: CHOWN, KILL\n", ":4: unknown capability 'CHOWN, K" },
		{ HEAD "capabilities:\n- deny: [chown, CAP_CHOWN]\n", ":4: 'CAP_CHOWN' already" },
		{ HEAD "capabilities:\n- {deny: KILL, errno: EPERM}\n", ":4: unknown key 'errno'" },
		{ HEAD "capabilities:\n- allow: KILL\n", ":4: a rule that allows something needs" },
		{ HEAD "syscalls:\n- {allow: bpf, reason: ' '}\n", ":4: a rule that allows" },
		{ HEAD "syscalls:\n- deny:\n  - read\n  - raed\n",
		  ":6: unknown system call 'raed'" },
		{ HEAD "syscalls:\n- deny: [[read]]\n", ":4: 'deny' takes a name or a list" },
		{ HEAD "syscalls:\n- deny:\n", ":4: 'deny' takes a name or a list" },
		{ HEAD "modules: rbd\n", ":3: 'modules' must be a list" },
		{ HEAD "modules: [rbd]\n", ":3: a rule must look like {load: " },
		{ HEAD "modules: [load: rbd]\n", ":3: a rule must look like {load: " },
		{ HEAD "modules: [{load: [[rbd]], reason: x}]\n", ":3: 'load' takes a name" },
		{ HEAD "modules: [{load: rbd.ko, reason: x}]\n", ":3: 'rbd.ko' is not the name" },
		{ HEAD "modules: [{load: -r, reason: x}]\n", ":3: '-r' is not the name" },
		{ HEAD "modules: [{load: '', reason: x}]\n", ":3: '' is not the name" },
		{ HEAD "syscalls:\n- reason: x\n", ":4: a rule needs either" },
		{ HEAD "syscalls:\n- {allow: bpf, deny: read}\n", ":4: a rule needs either" },
		{ HEAD "syscalls:\n- deny: bpf\n- deny: bpf\n",
		  ":5: 'bpf' already has a rule, at" },
		{ HEAD "syscalls:\n- deny: bpf\n- deny: all\n", ":5: 'all' must stand alone" },
		{ HEAD "syscalls:\n- deny: [all, bpf]\n", ":4: 'all' must stand alone" },
		{ HEAD "syscalls:\n- {deny: bpf, errno: 0}\n", ":4: 'errno' must be EPERM, " },
		{ HEAD "syscalls:\n- {allow: bpf, errno: EPERM}\n", ":4: 'errno' goes only" },
		{ HEAD "syscalls:\n- {deny: bpf, when: {}}\n", ":4: 'when' goes only" },
		{ HEAD "syscalls:\n- {allow: all, when: {}}\n", ":4: 'when' goes only" },
	};
	static const char *const conditions[][2] = {
		{ "arg: 0", "'when' needs 'arg' and 'equals'" },
		{ "arg: 6, equals: 0", "'arg' must be a decimal or 0x number from 0 to 5" },
		{ "arg: 0, equals: -1", "'equals' must be a decimal" },
		{ "arg: 0, equals: 010", "'equals' must be a decimal" },
		{ "arg: 0, equals: 0x10000000000000000", "'equals' must be a decimal" },
		{ "arg: 0, equals: 0, mask: 0", "tests nothing" },
		{ "arg: 0, equals: 2, mask: 1", "never holds" },
	};
	char text[256];

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		write_file("p.yaml", cases[i][0]);
		assert_refused("p.yaml", cases[i][1]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(conditions); i++) {
		snprintf(text, sizeof(text), HEAD "syscalls: [{allow: bpf, reason: x, when: {%s}}]",
			 conditions[i][0]);
		write_file("p.yaml", text);
		assert_refused("p.yaml", conditions[i][1]);
	}
}

static void chains_start_beside_their_file_and_have_a_limit(void **state)
{
	char path[32], text[64];

	(void)state;
	assert_int_equal(mkdir("dir", 0700), 0);
	write_file("dir/2.yaml", HEAD);
	for (int length = 3; length <= PROFILE_MAX_FILES + 1; length++) {
		snprintf(path, sizeof(path), "dir/%d.yaml", length);
		snprintf(text, sizeof(text), "version: 1\nextends: %d.yaml\n", length - 1);
		write_file(path, text);
		if (length <= PROFILE_MAX_FILES)
			profile_free(load(path));
	}
	assert_refused(path, "dir/2.yaml:2: a chain of 'extends' holds at most 8");

	write_file("dir/2.yaml", "version: 1\nextends: ../dir/4.yaml\n");
	assert_refused("dir/5.yaml", "dir/2.yaml:2: 'extends' makes a cycle back to dir/4.yaml");
}

static void a_profile_that_refuses_exec_cannot_be_used(void **state)
{
	struct profile *profile = load_text("version: 1\n");
	struct err e;

	(void)state;
	assert_int_equal(profile_capability_mask(profile), 0);
	assert_null(confine_prepare(profile, false, &e));
	assert_int_equal(e.kind, ERR_INVALID);
	assert_non_null(strstr(e.msg, "refuses execve"));
	profile_free(profile);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_builtin_loads_and_describes_itself),
		cmocka_unit_test(a_file_overrules_what_it_extends),
		cmocka_unit_test(all_replaces_everything_inherited),
		cmocka_unit_test(modules_add_to_those_inherited),
		cmocka_unit_test(files_as_people_save_them_load),
		cmocka_unit_test(faults_are_named_with_their_line),
		cmocka_unit_test(chains_start_beside_their_file_and_have_a_limit),
		cmocka_unit_test(a_profile_that_refuses_exec_cannot_be_used),
	};

	return cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
}
