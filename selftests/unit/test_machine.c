/* The pure machine and recovery's rules, against a model of a node with a plugin that fails. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "supervisor/state/recovery_action.h"

enum {
	SEEDS = 2000,
	EVENTS = 200,
	TARGETS = 2,
	STEPS_MAX = 16
};

struct place {
	enum level level;
	/* The record. */
	enum phase phase;
	bool wanted, established, daemon_died;
	/* The truth. */
	unsigned layers;
	bool dead;
	bool owes_inverse; /* a call going down has been sent and has not succeeded */
};

struct model {
	unsigned short random[3];
	unsigned fault_percent;
	bool shareable, plain_attach;
	struct place attachment, staging, targets[TARGETS];
};

static unsigned actions_seen[ACTION_COUNT], states_seen[VOLUME_STATE_COUNT];

static unsigned roll(struct model *m, unsigned sides)
{
	return (unsigned)nrand48(m->random) % sides;
}

static enum mount_health mount_health_of(const struct place *p)
{
	if (p->layers > 0)
		return p->dead ? MOUNT_DEAD : MOUNT_OK;
	return p->level != LEVEL_ATTACH && p->wanted && p->established ? MOUNT_MISSING : MOUNT_OK;
}

static bool any_target(const struct model *m, bool dead_too)
{
	for (int i = 0; i < TARGETS; i++)
		if (m->targets[i].layers > 0 && (dead_too || !m->targets[i].dead))
			return true;
	return false;
}

/* A call fails before its work, or times out or crashes after it. */
static bool call_up(struct model *m, struct place *p)
{
	bool faulty = roll(m, 100) < m->fault_percent;

	assert_false(p->owes_inverse || p->dead);
	if (p->level == LEVEL_STAGE)
		assert_int_equal(m->attachment.phase, PHASE_UP);
	if (p->level == LEVEL_PUBLISH)
		assert_true(m->staging.layers > 0 && !m->staging.dead);
	p->phase = PHASE_SETUP;
	p->wanted = true;
	if (!faulty || roll(m, 2))
		p->layers += p->layers == 0 || (p->level != LEVEL_ATTACH && roll(m, 4) == 0);
	if (faulty)
		return false;
	p->phase = PHASE_UP;
	p->established = true;
	p->daemon_died = false;
	return true;
}

static bool call_down(struct model *m, struct place *p)
{
	bool faulty = roll(m, 100) < m->fault_percent;

	assert_in_range(p->layers, 0, 1);
	if (p->level != LEVEL_PUBLISH)
		assert_false(any_target(m, true));
	if (p->level == LEVEL_ATTACH)
		assert_int_equal(m->staging.layers, 0);
	p->phase = PHASE_TEARDOWN;
	p->wanted = false;
	p->owes_inverse = true;
	if (!faulty || roll(m, 2))
		p->layers = p->dead = 0;
	if (!faulty)
		*p = (struct place){ .level = p->level };
	return !faulty;
}

static bool take(struct model *m, struct place *p, enum action action)
{
	switch (action) {
	case ACTION_SETUP:
		assert_false(p->level == LEVEL_ATTACH && m->plain_attach);
		return call_up(m, p);
	case ACTION_TEARDOWN:
		return call_down(m, p);
	case ACTION_MARK_UP:
	case ACTION_MARK_DOWN:
		p->phase = action == ACTION_MARK_UP ? PHASE_UP : PHASE_DOWN;
		return true;
	case ACTION_UNSTACK:
		p->layers = 1;
		return true;
	case ACTION_CLEAR_DEAD:
		assert_true(p->dead);
		p->layers = p->dead = 0;
		p->daemon_died = true;
		return true;
	default:
		assert_true(any_target(m, true));
		return false;
	}
}

/* With `target` on its way down the chain is that alone, as in the real shell. */
static bool drive(struct model *m, struct place *target, enum volume_state goal, bool repeat)
{
	struct place *places[LEVEL_COUNT] = { &m->attachment, &m->staging, target };

	if (target && goal < PUBLISHED)
		places[LEVEL_ATTACH] = places[LEVEL_STAGE] = NULL;
	for (int steps = 0; steps < STEPS_MAX; steps++) {
		struct path_chain chain = { .live_targets = any_target(m, true) };

		for (int level = 0; level < LEVEL_COUNT; level++) {
			const struct place *p = places[level];

			if (!p)
				continue;
			states_seen[machine_state(level, p->phase)]++;
			chain.levels[level] =
				(struct chain_level){ .in_chain = true,
						      .plain = level == 0 && m->plain_attach,
						      .repeat = repeat && p == target,
						      .stacked = p->layers > 1,
						      .phase = p->phase,
						      .health = mount_health_of(p) };
		}

		struct step step = machine_next(&chain, goal);
		struct place *p = places[step.level];
		actions_seen[step.action]++;
		if (step.action == ACTION_DONE) {
			assert_false(repeat && target);
			return true;
		}
		assert_non_null(p);
		if (!p || !take(m, p, step.action))
			return false;
		if (p == target &&
		    step.action == (goal == PUBLISHED ? ACTION_SETUP : ACTION_TEARDOWN))
			repeat = false;
	}
	fail_msg("no end after %d steps", STEPS_MAX);
	return false;
}

static enum recovery_action plan(const struct model *m, const struct place *p, bool asked,
				 enum recovery_action staging)
{
	bool is_target = p->level == LEVEL_PUBLISH;
	struct path_facts f = {
		.level = p->level,
		.state = { p->phase, .wanted = p->wanted, .established = p->established },
		.health = mount_health_of(p),
		.mounted = p->layers > 0,
		.has_copies = p->layers > 1,
		.undoable = true,
		.has_request = true,
		.has_secrets = true,
		.asked = asked,
		.shareable = m->shareable,
		.daemon_died = p->dead || p->daemon_died ||
			       (!is_target && any_target(m, true) != any_target(m, false)),
		.live_targets = any_target(m, !p->wanted),
		.staged = is_target,
		.staging_holds = m->staging.layers > 0 && !m->staging.dead,
		.staging = staging,
	};

	return recovery_action_for(&f);
}

static void apply(struct model *m, struct place *p, enum recovery_action remedy)
{
	struct place *target = p->level == LEVEL_PUBLISH ? p : NULL;

	if (remedy == RECOVERY_SETUP)
		drive(m, target, target ? PUBLISHED : VOL_READY, false);
	else if (remedy == RECOVERY_TEARDOWN)
		drive(m, target, target ? VOL_READY : NODE_READY, false);
	else if (remedy == RECOVERY_UNSTACK)
		p->layers = 1;
	else if (remedy == RECOVERY_ADOPT)
		p->phase = PHASE_UP, p->wanted = p->established = true;
}

static void recover(struct model *m, bool asked)
{
	const struct model before = *m;
	enum recovery_action staging = plan(m, &m->staging, asked, RECOVERY_NONE), targets[TARGETS];

	for (int i = 0; i < TARGETS; i++)
		targets[i] = plan(m, &m->targets[i], asked, staging);
	apply(m, &m->staging, staging);
	for (int i = 0; i < TARGETS; i++) {
		apply(m, &m->targets[i], targets[i]);
		/* It never unpublishes in order to repair. */
		if (before.targets[i].wanted && before.targets[i].established)
			assert_int_not_equal(targets[i], RECOVERY_TEARDOWN);
	}
	if (asked || before.staging.layers > 0 || m->staging.layers == 0)
		return;
	/* A disk was mounted unasked, so there was evidence, and no reboot since. */
	assert_int_not_equal(before.staging.phase, PHASE_DOWN);
	assert_true(before.shareable || before.staging.daemon_died || any_target(&before, true));
}

static void befall(struct model *m, struct place *p, unsigned event)
{
	if (event == 0) { /* a reboot */
		p->layers = p->dead = p->daemon_died = 0;
		if (p->wanted && p->established)
			p->phase = PHASE_DOWN;
		p->wanted = p->wanted && p->established;
	} else if (event == 1) {
		p->dead = p->layers > 0;
	} else if (roll(m, 2)) {
		p->layers = p->dead = 0;
	}
}

static bool take_down(struct model *m, enum volume_state goal)
{
	for (int i = 0; i < TARGETS; i++)
		if (!drive(m, &m->targets[i], VOL_READY, false))
			return false;
	m->staging.wanted = m->staging.wanted && m->staging.phase != PHASE_DOWN;
	return drive(m, NULL, goal, false);
}

static void happen(struct model *m)
{
	struct place *target = &m->targets[roll(m, TARGETS)];
	unsigned event = roll(m, 12);

	if (event < 3) {
		befall(m, &m->staging, event);
		for (int i = 0; i < TARGETS; i++)
			befall(m, &m->targets[i], event);
	} else if (event < 6) {
		if (drive(m, target, PUBLISHED, true))
			assert_true(target->layers > 0 && !target->dead);
	} else if (event < 8) {
		if (drive(m, target, VOL_READY, true))
			assert_int_equal(target->layers, 0);
	} else if (event == 8) {
		drive(m, NULL, roll(m, 2) ? VOL_READY : NODE_READY, false);
	} else if (event == 9) {
		take_down(m, CREATED);
	} else {
		recover(m, roll(m, 4) == 0);
	}
}

static void test_any_history_keeps_the_rules_and_converges(void **state)
{
	(void)state;
	for (int seed = 1; seed <= SEEDS; seed++) {
		struct model m = { .random = { seed, 0x330e, seed },
				   .fault_percent = 30,
				   .shareable = seed % 3 == 0,
				   .plain_attach = seed % 5 == 0,
				   .staging.level = LEVEL_STAGE,
				   .targets = { { .level = LEVEL_PUBLISH },
						{ .level = LEVEL_PUBLISH } } };

		for (int i = 0; i < EVENTS; i++)
			happen(&m);
		m.fault_percent = 0;
		assert_true(take_down(&m, seed % 2 ? CREATED : NODE_READY));
		assert_int_equal(m.staging.layers + m.targets[0].layers + m.targets[1].layers, 0);
		assert_true(drive(&m, &m.targets[0], PUBLISHED, true));
	}
	for (int i = 0; i < VOLUME_STATE_COUNT; i++)
		assert_true(states_seen[i] > 0);
	for (int i = 0; i < ACTION_REFUSE_FOREIGN; i++)
		assert_true(actions_seen[i] > 0);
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
		cmocka_unit_test(test_any_history_keeps_the_rules_and_converges),
		cmocka_unit_test(test_an_ephemeral_volume_is_left_alone_unless_named),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
