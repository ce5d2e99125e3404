/* machine.h: the volume machine. Pure: no system call, clock or allocation.
 *
 *           CONTROLLER_PUBLISH                NODE_STAGE               NODE_PUBLISH
 *   CREATED <------------------> NODE_READY <------------> VOL_READY <--------------> PUBLISHED
 *          CONTROLLER_UNPUBLISH              NODE_UNSTAGE             NODE_UNPUBLISH
 *
 * A volume may have many targets and several staging paths, so the machine works on one chain of it
 * at a time: its attachment, one staging path and one target. Each of these levels has a phase of
 * its own, and a state is a phase of a level. */
#pragma once

#include <stdbool.h>

enum volume_state {
	/* Stable, from the bottom up. Goals are among these. */
	CREATED,
	NODE_READY,
	VOL_READY,
	PUBLISHED,
	/* Recorded before the call of that name, and kept until it is known to have worked. */
	CONTROLLER_PUBLISH,
	CONTROLLER_UNPUBLISH,
	NODE_STAGE,
	NODE_UNSTAGE,
	NODE_PUBLISH,
	NODE_UNPUBLISH,
	VOLUME_STATE_COUNT
};

enum level {
	LEVEL_ATTACH,
	LEVEL_STAGE,
	LEVEL_PUBLISH,
	LEVEL_COUNT
};
enum phase {
	PHASE_DOWN,
	PHASE_SETUP,
	PHASE_UP,
	PHASE_TEARDOWN,
	PHASE_COUNT
};

/* Where one level of a volume stands. state_change() alone writes to it. */
struct level_state {
	enum phase phase;
	bool wanted;      /* the last word from its caller was "up" */
	bool established; /* its caller has been told that it is up */
	bool daemon_died; /* kept from when a dead mount is cleared until it is back */
	bool inherited;   /* something was mounted there before its first call */

	/* For EVENT_SETUP_UNRECORDED. */
	enum phase phase_before;
	bool wanted_before;
};

enum state_event {
	EVENT_WANTED,
	EVENT_UNWANTED,
	EVENT_SETUP_BEGUN,
	EVENT_SETUP_BEGUN_ON_MOUNT,
	EVENT_SETUP_UNRECORDED, /* the checkpoint did not take the intent, so no call is made */
	EVENT_UP,               /* by a call, or by adoption */
	EVENT_TEARDOWN_BEGUN,
	EVENT_DOWN, /* and nobody wants it */
	EVENT_DAEMON_DIED,
	EVENT_LOST_IN_REBOOT
};

void state_change(struct level_state *state, enum state_event event);

/* What the kernel shows, against what was recorded. */
enum mount_health {
	MOUNT_OK,
	MOUNT_MISSING,
	MOUNT_FOREIGN, /* another kind of filesystem is in its place */
	MOUNT_DEAD,   /* its FUSE daemon has gone, or it is a failed share that may be mounted twice
		       */
	MOUNT_BROKEN, /* it has failed for good, as on a node that has been fenced */
	MOUNT_FAILING, /* it gives errors that may pass */
	MOUNT_HUNG,
	MOUNT_UNKNOWN, /* its last probe could not be made */
	MOUNT_HEALTH_COUNT
};

struct chain_level {
	bool in_chain; /* the machine leaves the others to somebody else */
	bool plain;    /* the plugin lacks its calls */
	bool repeat;   /* the caller's own call for it has yet to reach the plugin */
	bool stacked;  /* it has more layers than the plugin will take off */
	enum phase phase;
	enum mount_health health;
};

struct path_chain {
	struct chain_level levels[LEVEL_COUNT];
	bool live_targets; /* the staging path has some */
};

enum action {
	ACTION_DONE,
	ACTION_SETUP,
	ACTION_TEARDOWN,
	ACTION_MARK_UP, /* a plain change of state */
	ACTION_MARK_DOWN,
	ACTION_UNSTACK,
	ACTION_CLEAR_DEAD,
	ACTION_WAIT_FOR_TARGETS,
	ACTION_REFUSE_STAGING, /* what is mounted there is not the volume, or has failed */
	ACTION_COUNT
};

struct step {
	enum action action;
	enum level level;
};

enum volume_state machine_state(enum level level, enum phase phase);
const char *machine_state_name(enum volume_state state);

/* The next step from where the chain is towards `goal`. Whether a lost mount may be brought back at
 * all is for recovery_action.h to say. */
struct step machine_next(const struct path_chain *chain, enum volume_state goal);
