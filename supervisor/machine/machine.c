#include "supervisor/machine/machine.h"

static const enum volume_state states[LEVEL_COUNT][PHASE_COUNT] = {
	[LEVEL_ATTACH] = { [PHASE_DOWN] = CREATED,
			   [PHASE_RISING] = CONTROLLER_PUBLISH,
			   [PHASE_UP] = NODE_READY,
			   [PHASE_FALLING] = CONTROLLER_UNPUBLISH },
	[LEVEL_STAGE] = { [PHASE_DOWN] = NODE_READY,
			  [PHASE_RISING] = NODE_STAGE,
			  [PHASE_UP] = VOL_READY,
			  [PHASE_FALLING] = NODE_UNSTAGE },
	[LEVEL_PUBLISH] = { [PHASE_DOWN] = VOL_READY,
			    [PHASE_RISING] = NODE_PUBLISH,
			    [PHASE_UP] = PUBLISHED,
			    [PHASE_FALLING] = NODE_UNPUBLISH },
};

/* clang-format off */
#define DONE      { ACTION_DONE,  LEVEL_ATTACH }
#define ATTACH    { ACTION_RAISE, LEVEL_ATTACH }
#define DETACH    { ACTION_LOWER, LEVEL_ATTACH }
#define STAGE     { ACTION_RAISE, LEVEL_STAGE }
#define UNSTAGE   { ACTION_LOWER, LEVEL_STAGE }
#define PUBLISH   { ACTION_RAISE, LEVEL_PUBLISH }
#define UNPUBLISH { ACTION_LOWER, LEVEL_PUBLISH }

static const struct step calls[VOLUME_STATE_COUNT][PUBLISHED + 1] = {
	/*                 goal:   CREATED    NODE_READY VOL_READY  PUBLISHED */
	[CREATED]              = { DONE,      ATTACH,    ATTACH,    ATTACH },
	[CONTROLLER_PUBLISH]   = { DETACH,    ATTACH,    ATTACH,    ATTACH },
	[CONTROLLER_UNPUBLISH] = { DETACH,    DETACH,    DETACH,    DETACH },
	[NODE_READY]           = { DETACH,    DONE,      STAGE,     STAGE },
	[NODE_STAGE]           = { UNSTAGE,   UNSTAGE,   STAGE,     STAGE },
	[NODE_UNSTAGE]         = { UNSTAGE,   UNSTAGE,   UNSTAGE,   UNSTAGE },
	[VOL_READY]            = { UNSTAGE,   UNSTAGE,   DONE,      PUBLISH },
	[NODE_PUBLISH]         = { UNPUBLISH, UNPUBLISH, UNPUBLISH, PUBLISH },
	[NODE_UNPUBLISH]       = { UNPUBLISH, UNPUBLISH, UNPUBLISH, UNPUBLISH },
	[PUBLISHED]            = { UNPUBLISH, UNPUBLISH, UNPUBLISH, DONE },
};
/* clang-format on */

enum volume_state machine_state(enum level level, enum phase phase)
{
	return states[level][phase];
}

const char *machine_state_name(enum volume_state state)
{
	static const char *const names[VOLUME_STATE_COUNT] = {
		[CREATED] = "CREATED",
		[NODE_READY] = "NODE_READY",
		[VOL_READY] = "VOL_READY",
		[PUBLISHED] = "PUBLISHED",
		[CONTROLLER_PUBLISH] = "CONTROLLER_PUBLISH",
		[CONTROLLER_UNPUBLISH] = "CONTROLLER_UNPUBLISH",
		[NODE_STAGE] = "NODE_STAGE",
		[NODE_UNSTAGE] = "NODE_UNSTAGE",
		[NODE_PUBLISH] = "NODE_PUBLISH",
		[NODE_UNPUBLISH] = "NODE_UNPUBLISH",
	};

	return names[state];
}

/* Going down, the kernel's word is not enough: the plugin may hold more than a mount. */
static enum phase believe_going_down(const struct rung *rung)
{
	return rung->phase == PHASE_DOWN && rung->repeat ? PHASE_FALLING : rung->phase;
}

/* Going up, the record's word is not enough. */
static enum phase believe_going_up(const struct rung *rung)
{
	bool lost = rung->sight == SIGHT_MISSING || rung->sight == SIGHT_DEAD;

	return rung->phase == PHASE_UP && (lost || rung->repeat) ? PHASE_RISING : rung->phase;
}

/* The state of the rung that is in the way: the highest that must come down, else a call going down
 * that was left unfinished, else the lowest that must go up. */
static enum volume_state obstacle(const struct lane *lane, enum volume_state goal)
{
	int height = (int)goal;

	for (int level = LEVEL_COUNT - 1; level >= 0; level--) {
		const struct rung *rung = &lane->rungs[level];

		if (!rung->in_lane)
			continue;
		if (level >= height && believe_going_down(rung) != PHASE_DOWN)
			return states[level][believe_going_down(rung)];
		if (rung->phase == PHASE_FALLING)
			return states[level][PHASE_FALLING];
	}
	for (int level = 0; level < height && level < LEVEL_COUNT; level++) {
		const struct rung *rung = &lane->rungs[level];

		if (rung->in_lane && believe_going_up(rung) != PHASE_UP)
			return states[level][believe_going_up(rung)];
	}
	return goal;
}

static enum action guard_raise(const struct lane *lane, enum level level)
{
	const struct rung *rung = &lane->rungs[level], *staging = &lane->rungs[LEVEL_STAGE];

	if (rung->plain)
		return ACTION_MARK_UP;
	if (level == LEVEL_PUBLISH && staging->in_lane && staging->sight == SIGHT_FOREIGN)
		return ACTION_REFUSE_FOREIGN;
	return rung->sight == SIGHT_DEAD ? ACTION_CLEAR_DEAD : ACTION_RAISE;
}

static enum action guard_lower(const struct lane *lane, enum level level)
{
	const struct rung *rung = &lane->rungs[level];

	if (level != LEVEL_PUBLISH && lane->live_targets)
		return ACTION_WAIT_FOR_TARGETS;
	if (rung->plain)
		return ACTION_MARK_DOWN;
	/* Some plugins unmount once and then delete whatever they find. */
	return rung->stacked ? ACTION_PEEL : ACTION_LOWER;
}

struct step machine_next(const struct lane *lane, enum volume_state goal)
{
	struct step step = calls[obstacle(lane, goal)][goal];

	if (step.action == ACTION_RAISE)
		step.action = guard_raise(lane, step.level);
	else if (step.action == ACTION_LOWER)
		step.action = guard_lower(lane, step.level);
	return step;
}
