#include "supervisor/machine/remedy.h"

static bool staging_comes_back(const struct finding *f)
{
	return f->staging == REMEDY_RAISE || f->staging == REMEDY_REPLACE;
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

static enum remedy if_callable(const struct finding *f, enum remedy remedy)
{
	if (f->staged && f->staging > REMEDY_LOWER)
		return f->staging == REMEDY_AWAIT_TARGETS ? REMEDY_AWAIT_CALLER : f->staging;
	if (!f->has_request ||
	    (f->staged && (f->staging == REMEDY_LOWER || f->staging == REMEDY_RELEASE)))
		return REMEDY_AWAIT_CALLER;
	return f->has_secrets ? remedy : REMEDY_AWAIT_SECRETS;
}

/* For a first call that came to nothing. An unpublish would delete an inline volume. */
static enum remedy undo(const struct finding *f)
{
	return f->undoable && !f->ephemeral ? REMEDY_LOWER : REMEDY_RELEASE;
}

static enum remedy for_unwanted(const struct finding *f)
{
	bool in_use = f->level == LEVEL_STAGE && f->live_targets;

	if (f->phase == PHASE_DOWN)
		return REMEDY_RELEASE;
	if (f->phase != PHASE_RISING)
		return in_use ? REMEDY_AWAIT_TARGETS : REMEDY_LOWER;
	/* The call failed, yet it mounted; Nomad then takes the mount for a success and uses it. */
	if (in_use || (f->level == LEVEL_PUBLISH && f->mounted))
		return REMEDY_ADOPT;
	return undo(f);
}

static enum remedy for_lost(const struct finding *f)
{
	if (f->abandoned && !f->mounted)
		return f->established ? REMEDY_RELEASE : undo(f);

	enum remedy remedy = may_mount(f) ? if_callable(f, REMEDY_RAISE) : REMEDY_AWAIT_CALLER;
	if (remedy == REMEDY_RAISE || f->established || f->ephemeral || f->asked)
		return remedy;
	/* An interrupted first call that cannot be repeated is undone; its caller will try again.
	 */
	return f->level == LEVEL_STAGE && f->live_targets ? remedy : undo(f);
}

static enum remedy for_present(const struct finding *f)
{
	if (f->phase == PHASE_DOWN)
		return REMEDY_ADOPT;
	if (f->phase == PHASE_RISING) {
		bool staging_ready = !f->staged || f->staging_holds || f->staging == REMEDY_NONE;
		bool repeatable = staging_ready && !f->ephemeral &&
				  if_callable(f, REMEDY_RAISE) == REMEDY_RAISE;

		return repeatable ? REMEDY_RAISE : REMEDY_ADOPT;
	}
	if (f->has_copies)
		return REMEDY_PEEL;
	return f->ownership_pending ? REMEDY_OWN : REMEDY_NONE;
}

enum remedy remedy_for(const struct finding *f)
{
	if (!f->wanted || f->phase == PHASE_FALLING)
		return for_unwanted(f);
	switch (f->sight) {
	case SIGHT_FOREIGN:
	case SIGHT_BROKEN:
	case SIGHT_HUNG:
		return f->forced ? if_callable(f, REMEDY_REPLACE) : REMEDY_AWAIT_FORCE;
	case SIGHT_MISSING:
	case SIGHT_DEAD:
		return for_lost(f);
	default:
		return f->phase == PHASE_UP || f->mounted ? for_present(f) : for_lost(f);
	}
}
