#include "supervisor/state/machine.h"

static const enum volume_state states[LEVEL_COUNT][PHASE_COUNT] = {
	[LEVEL_ATTACH] = { [PHASE_DOWN] = CREATED,
			   [PHASE_SETUP] = CONTROLLER_PUBLISH,
			   [PHASE_UP] = NODE_READY,
			   [PHASE_TEARDOWN] = CONTROLLER_UNPUBLISH },
	[LEVEL_STAGE] = { [PHASE_DOWN] = NODE_READY,
			  [PHASE_SETUP] = NODE_STAGE,
			  [PHASE_UP] = VOL_READY,
			  [PHASE_TEARDOWN] = NODE_UNSTAGE },
	[LEVEL_PUBLISH] = { [PHASE_DOWN] = VOL_READY,
			    [PHASE_SETUP] = NODE_PUBLISH,
			    [PHASE_UP] = PUBLISHED,
			    [PHASE_TEARDOWN] = NODE_UNPUBLISH },
};

/* clang-format off */
#define DONE      { ACTION_DONE,  LEVEL_ATTACH }
#define ATTACH    { ACTION_SETUP, LEVEL_ATTACH }
#define DETACH    { ACTION_TEARDOWN, LEVEL_ATTACH }
#define STAGE     { ACTION_SETUP, LEVEL_STAGE }
#define UNSTAGE   { ACTION_TEARDOWN, LEVEL_STAGE }
#define PUBLISH   { ACTION_SETUP, LEVEL_PUBLISH }
#define UNPUBLISH { ACTION_TEARDOWN, LEVEL_PUBLISH }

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

void state_change(struct level_state *state, enum state_event event)
{
	switch (event) {
	case EVENT_WANTED:
	case EVENT_UNWANTED:
		state->wanted = event == EVENT_WANTED;
		break;
	case EVENT_SETUP_BEGUN:
	case EVENT_SETUP_BEGUN_ON_MOUNT:
		if (state->phase == PHASE_DOWN && !state->established)
			state->inherited = event == EVENT_SETUP_BEGUN_ON_MOUNT;
		state->phase_before = state->phase;
		state->wanted_before = state->wanted;
		state->phase = PHASE_SETUP;
		state->wanted = true;
		break;
	case EVENT_SETUP_UNRECORDED:
		state->phase = state->phase_before;
		state->wanted = state->wanted_before;
		break;
	case EVENT_UP:
		*state = (struct level_state){ PHASE_UP, .wanted = true, .established = true };
		break;
	case EVENT_TEARDOWN_BEGUN:
		state->phase = PHASE_TEARDOWN;
		break;
	case EVENT_DOWN:
		*state = (struct level_state){ .phase = PHASE_DOWN };
		break;
	case EVENT_DAEMON_DIED:
		state->daemon_died = true;
		break;
	case EVENT_LOST_IN_REBOOT:
		state->phase = PHASE_DOWN;
		state->daemon_died = false;
		break;
	}
}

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
static enum phase believe_going_down(const struct chain_level *state)
{
	return state->phase == PHASE_DOWN && state->repeat ? PHASE_TEARDOWN : state->phase;
}

/* Going up, the record's word is not enough. */
static enum phase believe_going_up(const struct chain_level *state)
{
	bool lost = state->health == MOUNT_MISSING || state->health == MOUNT_DEAD;

	return state->phase == PHASE_UP && (lost || state->repeat) ? PHASE_SETUP : state->phase;
}

/* The state of the level that is in the way: the highest that must come down, else a call going
 * down that was left unfinished, else the lowest that must go up. */
static enum volume_state obstacle(const struct path_chain *chain, enum volume_state goal)
{
	int height = (int)goal;

	for (int level = LEVEL_COUNT - 1; level >= 0; level--) {
		const struct chain_level *state = &chain->levels[level];

		if (!state->in_chain)
			continue;
		if (level >= height && believe_going_down(state) != PHASE_DOWN)
			return states[level][believe_going_down(state)];
		if (state->phase == PHASE_TEARDOWN)
			return states[level][PHASE_TEARDOWN];
	}
	for (int level = 0; level < height && level < LEVEL_COUNT; level++) {
		const struct chain_level *state = &chain->levels[level];

		if (state->in_chain && believe_going_up(state) != PHASE_UP)
			return states[level][believe_going_up(state)];
	}
	return goal;
}

static enum action guard_setup(const struct path_chain *chain, enum level level)
{
	const struct chain_level *state = &chain->levels[level],
				 *staging = &chain->levels[LEVEL_STAGE];

	if (state->plain)
		return ACTION_MARK_UP;
	if (level == LEVEL_PUBLISH && staging->in_chain &&
	    (staging->health == MOUNT_FOREIGN || staging->health == MOUNT_BROKEN ||
	     (staging->health == MOUNT_FAILING && state->phase != PHASE_UP)))
		return ACTION_REFUSE_STAGING;
	return state->health == MOUNT_DEAD ? ACTION_CLEAR_DEAD : ACTION_SETUP;
}

static enum action guard_teardown(const struct path_chain *chain, enum level level)
{
	const struct chain_level *state = &chain->levels[level];

	if (level != LEVEL_PUBLISH && chain->live_targets)
		return ACTION_WAIT_FOR_TARGETS;
	if (state->plain)
		return ACTION_MARK_DOWN;
	/* Some plugins unmount once and then delete whatever they find. */
	return state->stacked ? ACTION_UNSTACK : ACTION_TEARDOWN;
}

struct step machine_next(const struct path_chain *chain, enum volume_state goal)
{
	struct step step = calls[obstacle(chain, goal)][goal];

	if (step.action == ACTION_SETUP)
		step.action = guard_setup(chain, step.level);
	else if (step.action == ACTION_TEARDOWN)
		step.action = guard_teardown(chain, step.level);
	return step;
}
