/* When a lost mount may be made again: a disk that is mounted on two nodes is destroyed. */
#include "nsutil/util.h"
#include "selftests/unit/support.h"
#include "supervisor/state/recovery_action.h"

enum answer {
	NO,
	YES,
	ANY
};

enum input {
	ASKED,
	EPHEMERAL,
	REBOOTED,
	SHAREABLE,
	DAEMON_DIED,
	LIVE_TARGET,
	STAGED,
	STAGING_HOLDS,
	STAGING_RETURNS,
	INPUT_COUNT
};

/* Every combination of the inputs matches exactly one row. */
/* clang-format off */
static const struct row {
	enum answer inputs[INPUT_COUNT];
	bool comes_back;
	const char *when;
} rows[] = {
	/*  asked     rebooted  died      staged    returns
	 *       ephemeral shareable live      holds */
	{ { YES, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY }, true,  "it is named, or nssup's own" },
	{ { NO,  YES, ANY, ANY, ANY, ANY, ANY, ANY, ANY }, false, "it is an inline volume" },
	{ { NO,  NO,  YES, ANY, ANY, ANY, ANY, ANY, ANY }, false, "the node has rebooted" },
	{ { NO,  NO,  NO,  YES, ANY, ANY, ANY, ANY, ANY }, true,  "two nodes may mount it" },
	{ { NO,  NO,  NO,  NO,  YES, ANY, ANY, ANY, ANY }, true,  "its FUSE daemon died" },
	{ { NO,  NO,  NO,  NO,  NO,  YES, ANY, ANY, ANY }, true,  "a target is still live here" },
	{ { NO,  NO,  NO,  NO,  NO,  NO,  NO,  ANY, ANY }, false, "the node may be fenced" },
	{ { NO,  NO,  NO,  NO,  NO,  NO,  YES, YES, ANY }, true,  "it is only a bind" },
	{ { NO,  NO,  NO,  NO,  NO,  NO,  YES, NO,  YES }, true,  "it is staged again first" },
	{ { NO,  NO,  NO,  NO,  NO,  NO,  YES, NO,  NO  }, false, "its staging path stays lost" },
};
/* clang-format on */

static const struct row *row_for(const struct path_facts *f)
{
	const bool inputs[INPUT_COUNT] = {
		[ASKED] = f->asked,
		[EPHEMERAL] = f->ephemeral,
		[REBOOTED] = f->state.phase == PHASE_DOWN,
		[SHAREABLE] = f->shareable,
		[DAEMON_DIED] = f->daemon_died,
		[LIVE_TARGET] = f->live_targets,
		[STAGED] = f->staged,
		[STAGING_HOLDS] = f->staging_holds,
		[STAGING_RETURNS] = f->staging == RECOVERY_SETUP || f->staging == RECOVERY_REPLACE,
	};
	const struct row *found = rows;
	int matches = 0;

	for (const struct row *row = rows; row < rows + ARRAY_SIZE(rows); row++) {
		int i = 0;

		while (i < INPUT_COUNT && (row->inputs[i] == ANY || row->inputs[i] == inputs[i]))
			i++;
		if (i == INPUT_COUNT) {
			found = row;
			matches++;
		}
	}
	assert_int_equal(matches, 1);
	return found;
}

/* Takes one digit off a number that counts through all the combinations. */
static unsigned take(unsigned *rest, unsigned base)
{
	unsigned digit = *rest % base;

	*rest /= base;
	return digit;
}

static void test_a_lost_mount_comes_back_only_as_the_table_says(void **state)
{
	(void)state;
	for (unsigned combination = 0;; combination++) {
		struct path_facts f = { 0 };
		/* Those from `forced` on must make no difference. */
		bool *flags[] = { &f.asked,         &f.ephemeral,    &f.shareable,
				  &f.daemon_died,   &f.live_targets, &f.staged,
				  &f.staging_holds, &f.forced,       &f.mounted,
				  &f.has_request,   &f.has_secrets,  &f.state.established };
		unsigned rest = combination;

		for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
			*flags[i] = take(&rest, 2);
		f.state.phase = take(&rest, PHASE_COUNT);
		f.staging = take(&rest, RECOVERY_COUNT);
		f.health = take(&rest, MOUNT_HEALTH_COUNT);
		if (rest > 0)
			break;

		const struct row *row = row_for(&f);
		if (mount_may_come_back(&f) != row->comes_back)
			fail_msg("it must %s when %s", row->comes_back ? "come back" : "stay lost",
				 row->when);
	}
}

static void test_an_ephemeral_volume_is_left_alone_unless_named(void **state)
{
	(void)state;
	struct path_facts f = { .level = LEVEL_PUBLISH,
				.state = { PHASE_UP, .wanted = true, .established = true },
				.health = MOUNT_DEAD,
				.mounted = true,
				.has_request = true,
				.has_secrets = true,
				.ephemeral = true,
				.shareable = true,
				.daemon_died = true };

	assert_int_equal(recovery_action_for(&f), RECOVERY_AWAIT_CALLER);
	f.asked = true;
	assert_int_equal(recovery_action_for(&f), RECOVERY_SETUP);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_lost_mount_comes_back_only_as_the_table_says),
		cmocka_unit_test(test_an_ephemeral_volume_is_left_alone_unless_named),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
