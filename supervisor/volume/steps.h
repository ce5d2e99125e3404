/* steps.h: the sequences that carry out the machine's steps, each on a path that has been
 * inspected. */
#pragma once

#include "supervisor/volume/op.h"

/* What keeps a plugin from unmounting a path (obstacles.c). */
enum obstacle {
	OBSTACLE_NONE,
	OBSTACLE_DEAD_MOUNT,
	OBSTACLE_MOUNT,        /* it hangs or is failing, or the plugin keeps leaving it there */
	OBSTACLE_MOUNTS_INSIDE /* if there are any */
};

/* The state of drive.h's sequence. */
struct drive {
	struct volume_path *staging, *target; /* the target may be a scratch mount */
	enum volume_state goal;
	const struct volume_path *only; /* if set, no other path may be set up on the way */

	struct step step; /* the one in hand */
	unsigned char attempts[ACTION_COUNT][LEVEL_COUNT];
	struct volume_path *pinned[2];
	unsigned parks_before;
	bool was_staged;                    /* its staging path was known when it began */
	bool was_wanted;                    /* its highest path, when it began */
	enum obstacle cleared[LEVEL_COUNT]; /* what nssup has tried to clear for the teardown */
	bool ignore_targets;
	bool scratch_failed; /* so the plugin has been given the dead target itself */
	bool halted; /* a call that timed out must be waited out first, which is no failure */
};

int drive_start(struct op *op, const struct drive *drive);

/* Stage or publish (setup.c), and their inverses (teardown.c). */
int set_up(struct op *op, const struct drive *drive, struct volume_path *vpath);
int tear_down(struct op *op, struct drive *drive, struct volume_path *vpath);

/* What nssup does to a mount before it counts as up, whether it was published, healed or adopted
 * (after_publish.c). `fresh` if nothing was mounted there before. */
int after_publish(struct op *op, struct volume_path *vpath, struct traits traits, bool fresh);

/* One of its steps (read_only.c). */
int make_read_only(struct op *op, struct volume_path *vpath, struct traits traits, bool fresh);

/* Heals a mount whose FUSE daemon has gone, or else detaches it (heal.c). */
int clear_dead_mount(struct op *op, struct drive *drive, struct volume_path *vpath);

/* set_up(), but a target that has lost its mapped mount gets that from a scratch mount (heal.c). */
int set_up_or_remap(struct op *op, struct drive *drive, struct volume_path *vpath);

/* Before a dead target is detached: notes its filesystem, so that its workloads can be found. */
int pin_for_workloads(struct op *op, struct volume_path *vpath);

/* For a path that has been probed: before the plugin's call, and after one that left it mounted. */
enum obstacle obstacle_before_call(const struct volume_path *vpath);
enum obstacle obstacle_after_call(const struct volume_path *vpath, bool said_ok, bool repeated);
/* Starts the job that clears it. Nothing that is alive and in use is unmounted. */
int obstacle_clear(struct op *op, struct volume_path *vpath, enum obstacle obstacle);
/* After a failed teardown: finds who holds the path, and adds that to the operation's error. */
int obstacle_name_users(struct op *op, struct volume_path *vpath);

/* Takes extra layers off, before the plugin sees a call going down (unmount.c). */
int unstack(struct op *op, const struct drive *drive, struct volume_path *vpath);
/* Whether an unmount on or in this target could propagate to another. */
bool target_has_peers(const struct volume_path *target);
/* Starts a job that unmounts on the path's stack `index`. */
int unmount_stack(struct op *op, struct volume_path *vpath, struct job *job, unsigned index);
/* op_check_job() for such a job, whose failure is never final. */
int unmount_check(struct op *op);
