#include <sys/capability.h>

#include "nsutil/text.h"
#include "nsutil/yaml.h"
#include "policy/export.h"
#include "selftests/unit/support.h"

static json_t *export_rules(const char *rules, struct err *e)
{
	char text[512];

	snprintf(text, sizeof text, "version: 1\nsyscalls:\n%s", rules);
	put_file("p.yaml", text, strlen(text));

	struct profile *profile = profile_load("p.yaml", e);
	if (!profile)
		fail_msg("%s", e->msg);

	json_t *seccomp = export_seccomp(profile, "/listener", e);
	profile_free(profile);
	return seccomp;
}

/* Takes `value`. `expected` has ' for ". */
static void assert_json(json_t *value, const char *expected)
{
	AUTO_FREE char *text = json_dumps(value, JSON_COMPACT);

	assert_non_null(text);
	for (char *c = text; *c; c++)
		if (*c == '"')
			*c = '\'';
	assert_string_equal(text, expected);
	json_decref(value);
}

static void capabilities_have_their_names(void **state)
{
	(void)state;
	assert_json(export_capabilities(1 << CAP_CHOWN | 1 << CAP_SYS_ADMIN | UINT64_C(1) << 63),
		    "['CAP_CHOWN','CAP_SYS_ADMIN']");
}

static void a_condition_is_refused_bit_by_bit(void **state)
{
	(void)state;
	struct err e;

	assert_json(
		export_rules("- {allow: all, reason: r}\n"
			     "- {allow: clone, when: {arg: 1, mask: 5, equals: 4}, reason: r}\n",
			     &e),
		"{'defaultAction':'SCMP_ACT_ALLOW','syscalls':["
		"{'names':['clone'],'action':'SCMP_ACT_ERRNO','errnoRet':1,'args':"
		"[{'index':1,'value':1,'valueTwo':1,'op':'SCMP_CMP_MASKED_EQ'}]},"
		"{'names':['clone'],'action':'SCMP_ACT_ERRNO','errnoRet':1,'args':"
		"[{'index':1,'value':4,'valueTwo':0,'op':'SCMP_CMP_MASKED_EQ'}]}]}");
}

static void no_entry_repeats_the_default(void **state)
{
	(void)state;
	struct err e;

	assert_json(export_rules("- {deny: all, errno: ENOSYS}\n"
				 "- {deny: clone3, errno: ENOSYS}\n"
				 "- {allow: [write, read], reason: r}\n"
				 "- {allow: socket, when: {arg: 0, equals: 1}, reason: r}\n",
				 &e),
		    "{'defaultAction':'SCMP_ACT_ERRNO','defaultErrnoRet':38,'syscalls':["
		    "{'names':['read','write'],'action':'SCMP_ACT_ALLOW'},"
		    "{'names':['socket'],'action':'SCMP_ACT_ALLOW','args':"
		    "[{'index':0,'value':1,'valueTwo':0,'op':'SCMP_CMP_EQ'}]},"
		    "{'names':['socket'],'action':'SCMP_ACT_ERRNO','errnoRet':1,'args':"
		    "[{'index':0,'value':1,'valueTwo':0,'op':'SCMP_CMP_NE'}]}]}");
}

static void the_top_bit_is_refused(void **state)
{
	(void)state;
	struct err e;

	assert_null(export_rules(
		"- {allow: mmap, when: {arg: 0, mask: 0x8000000000000000, equals: 0}, reason: r}\n",
		&e));
	assert_contains(e.msg, "p.yaml:3: a condition on the top bit");
}

static void every_character_is_quoted_so_that_it_reads_back(void **state)
{
	(void)state;
	/* Of the planes above these, YAML takes every character as it is. */
	for (unsigned first = 1; first < 0x10100; first += 0x80) {
		char escaped[2048] = "\"", quoted[2048];
		struct err e;

		for (unsigned point = first; point < first + 0x80; point++)
			if (point < 0xd800 || point > 0xdfff)
				sprintf(strchr(escaped, '\0'), "\\U%08x ", point);
		sprintf(strchr(escaped, '\0'), "\"");

		AUTO_YAML struct yaml_node *text =
			yaml_tree_parse("f", escaped, strlen(escaped), &e);
		assert_non_null(text);
		text_quote_yaml(quoted, sizeof quoted, text->text);

		AUTO_YAML struct yaml_node *back = yaml_tree_parse("f", quoted, strlen(quoted), &e);
		assert_string_equal(back ? back->text : e.msg, text->text);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(capabilities_have_their_names),
		cmocka_unit_test(every_character_is_quoted_so_that_it_reads_back),
		scratch_test(a_condition_is_refused_bit_by_bit),
		scratch_test(no_entry_repeats_the_default),
		scratch_test(the_top_bit_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
