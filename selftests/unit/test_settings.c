#include "selftests/unit/support.h"
#include "supervisor/cli/command.h"
#include "supervisor/config/inherit.h"
#include "supervisor/config/options.h"
#include "supervisor/config/value.h"

static struct err e;
static struct settings s;
static struct arguments arguments;

static int load_words(enum option_scope scope, const char *file, char **variables, char **words)
{
	const struct command command = {
		.name = "test",
		.scope = scope,
		.max_operands = 2,
		.takes_plugin = scope != FOR_OWN,
	};

	settings_free(&s);
	free(arguments.operands);
	clearenv();
	for (; *variables; variables++)
		putenv(*variables);
	if (file) {
		put_file("c.yaml", file, strlen(file));
		setenv("NSSUP_CONFIG", "c.yaml", 1);
	}
	assert_ok(settings_init(&s, scope, &e));
	if (arguments_parse(&command, words, &s, &arguments, &e) < 0)
		return -1;
	return settings_inherit(&s, &e);
}

#define WORDS(...) ((char *[]){ __VA_ARGS__, NULL })
#define NONE ((char *[]){ NULL })

static void assert_texts(const struct text_list *list, char **expected)
{
	size_t i = 0;

	for (; expected[i]; i++)
		assert_string_equal(i < list->count ? list->items[i] : "(no more)", expected[i]);
	assert_int_equal(list->count, i);
}

static void test_defaults(void **state)
{
	(void)state;
	assert_ok(load_words(FOR_RUN, NULL, NONE, NONE));
	assert_string_equal(s.state_dir, "/var/lib/nssup");
	assert_string_equal(s.profile, "default");
	assert_null(s.listen);
	assert_true(s.call_timeout_ms == 600000 && s.worker_timeout_ms == 10000);
	assert_true(s.network_timeout_ms == 30000 && s.stop_timeout_ms == 8000);
	assert_true(s.restart == RESTART_ON_FAILURE && s.guards == GUARDS_ENFORCE);
	assert_true(s.log_level == LOG_LEVEL_INFO && s.access_mode == 1);
	assert_true(ownership_spec_is_empty(&s.ownership));
	assert_int_equal(s.ownership.change, OWN_CHANGE_ON_ROOT_MISMATCH);
	assert_int_equal(s.fs_group_policy, FS_GROUP_POLICY_FILE);
	assert_false(settings_is_set(&s, "fs-group-policy"));
	assert_ok(load_words(FOR_OWN, NULL, NONE, NONE));
	assert_int_equal(s.ownership.change, OWN_CHANGE_ALWAYS);
}

static void test_option_beats_variable_beats_file(void **state)
{
	(void)state;
	assert_ok(load_words(
		FOR_RUN,
		"owner: bad\nFS_GROUP: 3\nmode: 0750\nmount-group: yes\nfs-group-policy: file\n"
		"listen: /file\ntarget-root: [/file]\nstaging-root: /file\nprofile:\nsecrets: ''\n",
		WORDS("NSSUP_OWNER=2", "NSSUP_FS_GROUP=2\r", "NSSUP_MODE=", "CSI_ENDPOINT=tcp://x",
		      "NSSUP_TARGET_ROOT=/variable", "NSSUP_STAGING_ROOT=/variable"),
		WORDS("--owner=7", "--owner", "1", "--mount-group=false", "--target-root", "/a,/b",
		      "--target-root=/c")));
	assert_true(s.ownership.owner == 1 && s.ownership.group == 2 && s.ownership.mode == 0750);
	assert_true(s.ownership.has_owner && s.ownership.has_group && s.ownership.has_mode);
	assert_false(s.mount_group);
	assert_string_equal(s.listen, "/file");
	assert_texts(&s.target_roots, WORDS("/a,/b", "/c"));
	assert_texts(&s.staging_roots, WORDS("/variable"));
	assert_true(settings_is_set(&s, "fs-group-policy"));
	assert_false(settings_is_set(&s, "profile") || settings_is_set(&s, "secrets"));

	assert_ok(load_words(FOR_RUN, NULL, WORDS("CSI_ENDPOINT=unix:///csi/csi.sock"), NONE));
	assert_string_equal(s.listen, "/csi/csi.sock");
	assert_ok(settings_set(&s, "listen", "unix:x.sock", SOURCE_FILE, &e));
	assert_string_equal(s.listen, "x.sock");
}

static void test_what_is_meant_for_others_is_passed_over(void **state)
{
	(void)state;
	assert_ok(load_words(FOR_RECOVER, "restart: never\nsize: huge\n",
			     WORDS("NSSUP_FORCE=1", "NSSUP_FORGET=1", "NSSUP_PRUNE=1",
				   "NSSUP_LISTEN=tcp://x", "NSSUP_PORT=tcp://x", "NSSUP_PEERS=/x"),
			     NONE));
	assert_true(s.prune && !s.force && !s.forget && s.restart == RESTART_ON_FAILURE);
	assert_int_equal(settings_set(&s, "force", "1", SOURCE_VARIABLE, &e), -1);
	assert_ok(load_words(FOR_RECOVER, NULL, NONE, WORDS("--force", "--forget")));
	assert_true(s.force && s.forget);
}

static void test_lists(void **state)
{
	char *roots[] = { "NSSUP_TARGET_ROOT=/a,b:/c d", "NSSUP_TARGET_ROOT=/a,b, /c d,",
			  "NSSUP_TARGET_ROOT=/a,b\r\n\n/c d\n",
			  "NSSUP_TARGET_ROOT=[\"/a,b\", /c d]" };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(roots); i++) {
		assert_ok(load_words(FOR_RUN, NULL, WORDS(roots[i]), NONE));
		assert_texts(&s.target_roots, WORDS("/a,b", "/c d"));
	}
	assert_ok(load_words(
		FOR_VOLUME, "parameter:\n  pool: a,b\n  empty:\n",
		WORDS("NSSUP_MOUNT_FLAG=context=\"a:b:c0,c1\"\nro", "NSSUP_CONTEXT=share=x:/y,z=1"),
		NONE));
	assert_texts(&s.mount_flags, WORDS("context=\"a:b:c0,c1\"", "ro"));
	assert_true(s.parameters.count == 2 && s.context.count == 1);
	assert_string_equal(s.parameters.items[0].value, "a,b");
	assert_string_equal(s.parameters.items[1].value, "");
	assert_string_equal(s.context.items[0].key, "share");
	assert_string_equal(s.context.items[0].value, "x:/y,z=1");
}

static void test_operands_and_plugin(void **state)
{
	char **words = WORDS("publish", "--block", "-", "--access-mode", "MULTI_NODE_multi-writer",
			     "--", "plugin", "--size", "--");

	(void)state;
	assert_ok(load_words(FOR_VOLUME, NULL, NONE, words));
	assert_texts(&(struct text_list){ arguments.operands, arguments.operand_count },
		     WORDS("publish", "-"));
	assert_true(s.block && s.access_mode == 5 && arguments.plugin == words + 6);
	assert_ok(load_words(FOR_VOLUME, NULL, NONE, WORDS("--")));
	assert_null(arguments.plugin);
	words = WORDS("--", "--json");
	assert_ok(load_words(FOR_OWN, NULL, NONE, words));
	assert_true(!s.json && !arguments.plugin && arguments.operands[0] == words[1]);
}

static void assert_refused(const char *file, char **variables, char **words, const char *message)
{
	assert_int_equal(load_words(FOR_VOLUME, file, variables, words), -1);
	assert_int_equal(e.kind, ERR_INVALID);
	assert_contains(e.msg, message);
	assert_null(strstr(e.msg, "hunter2"));
}

static void test_errors_name_their_source(void **state)
{
	(void)state;
	assert_refused(NULL, NONE, WORDS("--size"), "--size needs a value");
	assert_refused(NULL, NONE, WORDS("--size", "--", "x"), "--size needs a value");
	assert_refused(NULL, NONE, WORDS("--size="), "--size: the value is empty");
	assert_refused(NULL, NONE, WORDS("--target", "mnt"), "--target: 'mnt' is not an absolute");
	assert_refused(NULL, NONE, WORDS("--call-timeout=0"), "--call-timeout: must be at least");
	assert_refused(NULL, NONE, WORDS("--parameter", "hunter2"), "--parameter: value 1 is not");
	assert_refused(NULL, NONE, WORDS("--context=a=1", "--context=a=2"), "'a' is given twice");
	assert_refused(NULL, NONE, WORDS("--paramter=a=hunter2"), "did you mean --parameter?");
	assert_refused(NULL, NONE, WORDS("--restart=never"), "does not take --restart");
	assert_refused(NULL, NONE, WORDS("---"), "unknown option '---'");
	assert_refused(NULL, NONE, WORDS("a", "b", "c"), "unexpected argument 'c'");
	assert_refused(NULL, WORDS("NSSUP_BLOCK=2"), NONE, "NSSUP_BLOCK: '2' is neither");
	assert_refused(NULL, WORDS("NSSUP_CONTEXT={a: [1]}"), NONE, "NSSUP_CONTEXT:1: 'a' must be");
	assert_refused(NULL, WORDS("NSSUP_CONFIG=absent"), NONE, "NSSUP_CONFIG: cannot read");
	assert_refused("\nfsGroup: 1", NONE, NONE, "c.yaml:2: unknown option 'fsGroup'; did you");
	assert_refused("\nowner: -1", NONE, NONE, "c.yaml:2: owner");
	assert_refused("owner: [1]", NONE, NONE, "c.yaml:1: 'owner' must be a single value");
	assert_refused("target-root:\n- /a\n- b", NONE, NONE, "c.yaml:3: target-root: 'b'");
	assert_refused("fs-type: a\nfs_type: b", NONE, NONE,
		       "c.yaml:2: 'fs-type' was set on line 1");
	assert_refused("force: true", NONE, NONE, "c.yaml:1: 'force' cannot be set in a file");
	assert_refused("config: x", NONE, NONE, "c.yaml:1: 'config' cannot be set in a file");
	assert_refused("owner=1", NONE, NONE, "c.yaml:1: expected a map");
}

static int64_t parsed(int (*parse)(const char *, int64_t *, struct err *), const char *text)
{
	int64_t value;

	return parse(text, &value, &e) < 0 ? -1 : value;
}

static void test_durations_and_sizes(void **state)
{
	static const struct {
		const char *text;
		int64_t ms, bytes;
	} cases[] = {
		{ "0", 0, 0 },
		{ "30", 30000, 30 },
		{ "500ms", 500, -1 },
		{ "1.5s", 1500, -1 },
		{ "1h30m", 5400000, -1 },
		{ "1h30", -1, -1 },
		{ "10 M", 600000, 10000000 },
		{ "168h", 604800000, -1 },
		{ "168h1ms", -1, -1 },
		{ "1.5Gi", -1, 1610612736 },
		{ "2kib", -1, 2048 },
		{ "0.001Ki", -1, 2 },
		{ "8191Pi", -1, INT64_C(8191) << 50 },
		{ "8192Pi", -1, -1 },
		{ "18446744073709551617", -1, -1 },
		{ "1.000", -1, -1 },
		{ "1,5G", -1, -1 },
		{ "1e3", -1, -1 },
		{ "-1", -1, -1 },
		{ "", -1, -1 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		if (parsed(value_duration, cases[i].text) != cases[i].ms ||
		    parsed(value_size, cases[i].text) != cases[i].bytes)
			fail_msg("misread: '%s'", cases[i].text);
}

static void test_presets_match_their_names(void **state)
{
	(void)state;
	for (int i = 0; i < ORCHESTRATOR_COUNT; i++) {
		assert_ok(load_words(FOR_RUN, NULL, NONE,
				     WORDS("--orchestrator", (char *)presets[i].name)));
		assert_int_equal(s.orchestrator, i);
		assert_non_null(presets[i].propagation_remedy);
	}
}

static void test_table_is_documented_and_safe_from_service_links(void **state)
{
	for (const struct option_spec *option = options; option->name; option++) {
		char label[OPTION_LABEL_SIZE], row[96];

		assert_ptr_equal(option_find(option->name, strlen(option->name)), option);
		option_label(label, option, SOURCE_VARIABLE);
		assert_false(strstr(label, "_PORT") || strstr(label, "_SERVICE_"));
		snprintf(row, sizeof row, "\n| `--%s%c", option->name, option->value ? ' ' : '`');
		if (!strstr(*state, row))
			fail_msg("docs/reference/configuration.md lacks --%s", option->name);
	}
}

int main(void)
{
	AUTO_FREE char *manual = get_file("docs/reference/configuration.md", NULL);
	const struct CMUnitTest tests[] = {
		scratch_test(test_defaults),
		scratch_test(test_option_beats_variable_beats_file),
		scratch_test(test_what_is_meant_for_others_is_passed_over),
		scratch_test(test_lists),
		scratch_test(test_operands_and_plugin),
		scratch_test(test_errors_name_their_source),
		scratch_test(test_durations_and_sizes),
		scratch_test(test_presets_match_their_names),
		cmocka_unit_test_prestate(test_table_is_documented_and_safe_from_service_links,
					  manual),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
