/* recovery_action.h: what recovery does about one staging path or target. Pure.
 *
 * A mount that has vanished, or gives I/O errors, is also what a fenced node sees, and a disk that
 * is mounted on two nodes is destroyed. So nothing is mounted again unasked without evidence that
 * the volume is still this node's, or that it can be shared. */
#pragma once

#include "supervisor/state/machine.h"

enum recovery_action {
	RECOVERY_NONE,
	/* These need no plugin. */
	RECOVERY_ADOPT,   /* record the mount that is there */
	RECOVERY_UNSTACK, /* take copies off */
	RECOVERY_OWN,     /* finish applying ownership */
	RECOVERY_RELEASE, /* drop the record */
	/* These do. */
	RECOVERY_SETUP,
	RECOVERY_REPLACE, /* detach by force, then set up */
	RECOVERY_TEARDOWN,
	/* These are somebody else's to take. */
	RECOVERY_AWAIT_CALLER,
	RECOVERY_AWAIT_SECRETS,
	RECOVERY_AWAIT_FORCE,
	RECOVERY_AWAIT_TARGETS,
	RECOVERY_AWAIT_PROBE,
	RECOVERY_AWAIT_CALL, /* which is with the plugin */
	RECOVERY_COUNT
};

struct path_facts {
	enum level level;
	struct level_state state;
	enum mount_health health;
	bool mounted, has_copies, ownership_pending;
	bool undoable;  /* nothing shows that it was in use before its first call */
	bool abandoned; /* its caller has removed the directory around it */
	bool has_request, has_secrets;

	bool asked;   /* named by the operator, or published by `nssup volume` */
	bool managed; /* by `nssup volume`, whose user has been told of any failure */
	bool forced;
	bool ephemeral;
	bool shareable;    /* multi-node-writer or read-only */
	bool daemon_died;  /* now or earlier: its own, or that of one of its targets */
	bool live_targets; /* healthy ones of this staging path, or beside this unstaged target */

	/* For a target that has a staging path. */
	bool staged;
	bool staging_holds;           /* it is mounted and healthy, so publishing is only a bind */
	enum recovery_action staging; /* what is done about it */
};

/* Whether a mount that is lost may be made again. Nothing else decides that. */
bool mount_may_come_back(const struct path_facts *facts);

enum recovery_action recovery_action_for(const struct path_facts *facts);

static inline bool recovery_action_needs_plugin(enum recovery_action action)
{
	return action >= RECOVERY_SETUP && action <= RECOVERY_TEARDOWN;
}

static inline bool recovery_action_is_ours(enum recovery_action action)
{
	return action > RECOVERY_NONE && action <= RECOVERY_TEARDOWN;
}
