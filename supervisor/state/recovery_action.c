#include "supervisor/state/recovery_action.h"

static bool staging_comes_back(const struct path_facts *f)
{
	return f->staging == RECOVERY_SETUP || f->staging == RECOVERY_REPLACE;
}

bool mount_may_come_back(const struct path_facts *f)
{
	if (f->asked)
		return true;
	/* Only a reboot leaves a wanted path down, and after one the orchestrator decides. */
	if (f->ephemeral || f->state.phase == PHASE_DOWN)
		return false;
	if (f->staged && (f->staging_holds || staging_comes_back(f)))
		return true;
	return f->shareable || f->daemon_died || f->live_targets;
}

static enum recovery_action if_callable(const struct path_facts *f, enum recovery_action action)
{
	if (f->staged && f->staging > RECOVERY_TEARDOWN)
		return f->staging == RECOVERY_AWAIT_TARGETS ? RECOVERY_AWAIT_CALLER : f->staging;
	if (!f->has_request ||
	    (f->staged && (f->staging == RECOVERY_TEARDOWN || f->staging == RECOVERY_RELEASE)))
		return RECOVERY_AWAIT_CALLER;
	return f->has_secrets ? action : RECOVERY_AWAIT_SECRETS;
}

/* For a first call that came to nothing. An unpublish would delete an inline volume. */
static enum recovery_action undo(const struct path_facts *f)
{
	return f->undoable && !f->ephemeral ? RECOVERY_TEARDOWN : RECOVERY_RELEASE;
}

static enum recovery_action for_unwanted(const struct path_facts *f)
{
	bool in_use = f->level == LEVEL_STAGE && f->live_targets;

	if (f->state.phase == PHASE_DOWN)
		return RECOVERY_RELEASE;
	if (f->state.phase != PHASE_SETUP)
		return in_use ? RECOVERY_AWAIT_TARGETS : RECOVERY_TEARDOWN;
	/* The call failed, yet it mounted; Nomad then takes the mount for a success and uses it. */
	if (in_use || (f->level == LEVEL_PUBLISH && f->mounted && !f->managed))
		return RECOVERY_ADOPT;
	return undo(f);
}

static enum recovery_action for_lost(const struct path_facts *f)
{
	if (f->abandoned && !f->mounted)
		return f->state.established ? RECOVERY_RELEASE : undo(f);

	enum recovery_action action =
		mount_may_come_back(f) ? if_callable(f, RECOVERY_SETUP) : RECOVERY_AWAIT_CALLER;
	if (action == RECOVERY_SETUP || f->state.established || f->ephemeral || f->asked)
		return action;
	/* An interrupted first call that cannot be repeated is undone; its caller will try again.
	 */
	return f->level == LEVEL_STAGE && f->live_targets ? action : undo(f);
}

static enum recovery_action for_present(const struct path_facts *f)
{
	if (f->state.phase == PHASE_DOWN)
		return RECOVERY_ADOPT;
	if (f->state.phase == PHASE_SETUP) {
		bool staging_ready = !f->staged || f->staging_holds || f->staging == RECOVERY_NONE;
		bool repeatable = staging_ready && !f->ephemeral &&
				  if_callable(f, RECOVERY_SETUP) == RECOVERY_SETUP;

		return repeatable ? RECOVERY_SETUP : RECOVERY_ADOPT;
	}
	if (f->has_copies)
		return RECOVERY_UNSTACK;
	return f->ownership_pending ? RECOVERY_OWN : RECOVERY_NONE;
}

enum recovery_action recovery_action_for(const struct path_facts *f)
{
	if (!f->state.wanted || f->state.phase == PHASE_TEARDOWN)
		return for_unwanted(f);
	switch (f->health) {
	case MOUNT_FOREIGN:
	case MOUNT_BROKEN:
	case MOUNT_FAILING:
	case MOUNT_HUNG:
		return f->forced ? if_callable(f, RECOVERY_REPLACE) : RECOVERY_AWAIT_FORCE;
	case MOUNT_UNKNOWN:
		return RECOVERY_AWAIT_PROBE;
	case MOUNT_MISSING:
	case MOUNT_DEAD:
		return for_lost(f);
	default:
		return f->state.phase == PHASE_UP || f->mounted ? for_present(f) : for_lost(f);
	}
}
