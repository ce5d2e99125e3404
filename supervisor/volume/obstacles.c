#include <string.h>
#include <sys/sysmacros.h>

#include "nsutil/hash.h"
#include "nsutil/log.h"
#include "nsutil/text.h"
#include "supervisor/volume/steps.h"

static bool is_unresponsive(const struct volume_path *vpath)
{
	return vpath->observed.probe_result == MOUNT_HUNG ||
	       vpath->observed.probe_result == MOUNT_FAILING;
}

/* Most plugins begin with stat(), and would wait for a server that is down. A FUSE daemon that is
 * only slow may have writes to finish, which its plugin knows best. */
enum obstacle obstacle_before_call(const struct volume_path *vpath)
{
	const struct mount_view *view = vpath_view(vpath);

	return view->count > 0 && !view_has_fuse(view) && is_unresponsive(vpath) ? OBSTACLE_MOUNT
										 : OBSTACLE_NONE;
}

enum obstacle obstacle_after_call(const struct volume_path *vpath, bool said_ok, bool repeated)
{
	if (vpath_view(vpath)->count == 0)
		return OBSTACLE_NONE;
	if (vpath->observed.probe.dead || vpath->observed.device_removed)
		return OBSTACLE_DEAD_MOUNT;
	if (is_unresponsive(vpath) || (said_ok && repeated))
		return OBSTACLE_MOUNT;
	/* Their unmount would propagate to the volume's other targets. */
	if (vpath->kind != VPATH_STAGING && !vpath->record.isolated && target_has_peers(vpath))
		return OBSTACLE_NONE;
	return OBSTACLE_MOUNTS_INSIDE;
}

/* A detach leaves the filesystem in being for as long as anything uses it. For a disk that is about
 * to go to another node, only an unmount will do. */
static enum job_kind choose_job(const struct op *op, const struct volume_path *vpath,
				enum obstacle obstacle)
{
	bool may_detach =
		vpath->record.staging_path || major(vpath_view(vpath)->stacks[0].top.device) == 0;

	if (obstacle == OBSTACLE_MOUNTS_INSIDE)
		return JOB_UNMOUNT_INSIDE;
	if (vpath->observed.device_removed)
		return JOB_DETACH_ALL;
	if (obstacle == OBSTACLE_DEAD_MOUNT)
		return may_detach || view_has_fuse(vpath_view(vpath)) ? JOB_DETACH_DEAD
								      : JOB_UNMOUNT;
	/* nssup's own probe is what keeps it busy. */
	return may_detach && pool_is_stuck(op->node->pool, volume_label(op->volume), JOB_PROBE)
		       ? JOB_DETACH_ALL
		       : JOB_UNMOUNT;
}

int obstacle_clear(struct op *op, struct volume_path *vpath, enum obstacle obstacle)
{
	struct job job = { .kind = choose_job(op, vpath, obstacle) };

	if (obstacle != OBSTACLE_MOUNTS_INSIDE)
		log_info("volume '%s': %s at '%s', so that the plugin can go on",
			 volume_label(op->volume),
			 obstacle == OBSTACLE_MOUNT ? "unmounting what is"
						    : "detaching the dead mount",
			 vpath->path);
	return unmount_stack(op, vpath, &job, 0);
}

struct holding {
	struct volume_path *vpath;
};

static int find_users(struct op *op)
{
	const struct volume_path *vpath = ((struct holding *)op_state(op))->vpath;
	const struct mount_view *view = vpath_view(vpath);
	const struct recorded_mount *was = vpath->record.mounts;
	struct job job = { .kind = JOB_USERS };

	if (view->count > 0)
		job.users.device = view->stacks[0].top.device;
	else if (was && major(was->device) != 0 && was->root_hash == hash_text(HASH_START, "/") &&
		 (vpath->kind == VPATH_STAGING || !vpath->record.staging_path))
		job.users = (struct user_search){ was->device, .whole_disk = true };
	else
		return STEP_DONE;
	return op_job(op, &job, vpath->path, "");
}

static int take_users(struct op *op)
{
	struct volume_path *vpath = ((struct holding *)op_state(op))->vpath;
	const struct mount_users *users = &op->result->users;
	char *note = op->caller.note;

	if (op->result->status != JOB_DONE || users->count == 0)
		return STEP_NEXT;
	*note = '\0';
	for (const struct mount_user *user = users->list; user < users->list + users->count; user++)
		text_append(note, sizeof op->caller.note, ", and ",
			    "process %d (%s, container '%s') %s", user->pid, user->command,
			    user->container,
			    user->has_mount ? "still has it mounted" : "is using it");
	err_append(&op->err, "%s", note);
	vpath->observed.users = malloc(sizeof *users);
	if (vpath->observed.users)
		*vpath->observed.users = *users;
	return STEP_NEXT;
}

int obstacle_name_users(struct op *op, struct volume_path *vpath)
{
	static const struct sequence naming = { .steps = { find_users, take_users } };

	return op_run(op, &naming, (struct holding){ vpath });
}
