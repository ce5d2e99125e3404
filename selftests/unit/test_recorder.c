#include "policy/recorder.h"
#include "selftests/unit/support.h"

/* Under a base that grants `granted`, binds of the sources must teach `expected`. */
static void check(const char *granted, const char *first, const char *second, const char *expected)
{
	struct profile_recorder recorder = { 0 };
	struct grants base = { 0 }, used = { 0 };
	char found[256] = "";

	grants_add(&base, GRANT_DIRECTORY, granted);
	grants_add(&used, GRANT_DIRECTORY, first);
	grants_add(&used, GRANT_DIRECTORY, second);
	recorder_note_grants(&recorder, &base, &used);
	GRANTS_FOREACH(name, &recorder.grants, GRANT_DIRECTORY)
		snprintf(found + strlen(found), sizeof found - strlen(found), "%s;", name);
	assert_string_equal(found, expected);
}

static void volumes_share_a_grant(void **state)
{
	(void)state;
	check("/other", "/data/a", "/data/b", "/data;");
	check("/other", "/var/lib/x/a/fs", "/var/lib/x/b/fs", "/var/lib/x;");
	check("/srv/data", "/srv/data/a", "/srv/data/b", "/srv/data;");
}

static void no_grant_is_as_wide_as_var_lib(void **state)
{
	(void)state;
	check("/other", "/var/lib/x", "/var/lib/y", "/var/lib/x;/var/lib/y;");
}

static void no_grant_is_above_the_bases(void **state)
{
	(void)state;
	check("/srv/data", "/srv/data", "/srv/data/a", "/srv/data;");
	check("/a/b/c/d", "/a/b/c/d/1", "/a/b/c/e/1", "/a/b/c/d;/a/b/c/e;");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(volumes_share_a_grant),
		cmocka_unit_test(no_grant_is_as_wide_as_var_lib),
		cmocka_unit_test(no_grant_is_above_the_bases),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
