#include "supervisor/state/recovery_action.h"

static bool staging_comes_back(const struct finding *f)
{
	return f->staging == RECOVERY_SETUP || f->staging == RECOVERY_REPLACE;
}

static bool may_mount(const struct finding *f)
{
	if (f->asked)
		return true;
	/* Only a reboot leaves a wanted path down, and after one the orchestrator decides. */
	if (f->ephemeral || f->phase == PHASE_DOWN)
		return false;
	if (f->staged && (f->staging_holds || staging_comes_back(f)))
		return true;
	return f->shareable || f->daemon_died || f->live_targets;
}

static enum recovery_action if_callable(const struct finding *f, enum recovery_action remedy)
{
	if (f->staged && f->staging > RECOVERY_TEARDOWN)
		return f->staging == RECOVERY_AWAIT_TARGETS ? RECOVERY_AWAIT_CALLER : f->staging;
	if (!f->has_request ||
	    (f->staged && (f->staging == RECOVERY_TEARDOWN || f->staging == RECOVERY_RELEASE)))
		return RECOVERY_AWAIT_CALLER;
	return f->has_secrets ? remedy : RECOVERY_AWAIT_SECRETS;
}

/* For a first call that came to nothing. An unpublish would delete an inline volume. */
static enum recovery_action undo(const struct finding *f)
{
	return f->undoable && !f->ephemeral ? RECOVERY_TEARDOWN : RECOVERY_RELEASE;
}

static enum recovery_action for_unwanted(const struct finding *f)
{
	bool in_use = f->level == LEVEL_STAGE && f->live_targets;

	if (f->phase == PHASE_DOWN)
		return RECOVERY_RELEASE;
	if (f->phase != PHASE_SETUP)
		return in_use ? RECOVERY_AWAIT_TARGETS : RECOVERY_TEARDOWN;
	/* The call failed, yet it mounted; Nomad then takes the mount for a success and uses it. */
	if (in_use || (f->level == LEVEL_PUBLISH && f->mounted))
		return RECOVERY_ADOPT;
	return undo(f);
}

static enum recovery_action for_lost(const struct finding *f)
{
	if (f->abandoned && !f->mounted)
		return f->established ? RECOVERY_RELEASE : undo(f);

	enum recovery_action remedy =
		may_mount(f) ? if_callable(f, RECOVERY_SETUP) : RECOVERY_AWAIT_CALLER;
	if (remedy == RECOVERY_SETUP || f->established || f->ephemeral || f->asked)
		return remedy;
	/* An interrupted first call that cannot be repeated is undone; its caller will try again.
	 */
	return f->level == LEVEL_STAGE && f->live_targets ? remedy : undo(f);
}

static enum recovery_action for_present(const struct finding *f)
{
	if (f->phase == PHASE_DOWN)
		return RECOVERY_ADOPT;
	if (f->phase == PHASE_SETUP) {
		bool staging_ready = !f->staged || f->staging_holds || f->staging == RECOVERY_NONE;
		bool repeatable = staging_ready && !f->ephemeral &&
				  if_callable(f, RECOVERY_SETUP) == RECOVERY_SETUP;

		return repeatable ? RECOVERY_SETUP : RECOVERY_ADOPT;
	}
	if (f->has_copies)
		return RECOVERY_UNSTACK;
	return f->ownership_pending ? RECOVERY_OWN : RECOVERY_NONE;
}

enum recovery_action recovery_action_for(const struct finding *f)
{
	if (!f->wanted || f->phase == PHASE_TEARDOWN)
		return for_unwanted(f);
	switch (f->health) {
	case MOUNT_FOREIGN:
	case MOUNT_BROKEN:
	case MOUNT_HUNG:
		return f->forced ? if_callable(f, RECOVERY_REPLACE) : RECOVERY_AWAIT_FORCE;
	case MOUNT_MISSING:
	case MOUNT_DEAD:
		return for_lost(f);
	default:
		return f->phase == PHASE_UP || f->mounted ? for_present(f) : for_lost(f);
	}
}
