#include "supervisor/volume/inspect.h"

#include <string.h>

#include "nsutil/log.h"
#include "nsutil/mount/table.h"
#include "supervisor/volume/scratch.h"

static int read_from_table(struct op *op, struct observation *seen, const char *path)
{
	struct mount_table *table = mount_table_read(&op->node->ns, &op->err);

	if (!table)
		return -1;
	mount_table_view(table, path, &seen->view);
	mount_table_free(table);
	seen->from_table = true;
	return 0;
}

static void inspected(struct op *op)
{
	struct volume_path *vpath = op->looked_at;
	struct observation *seen = calloc(1, sizeof *seen);

	if (!seen) {
		op_fail_nomem(op);
		return;
	}
	if (op->result->status == JOB_DONE) {
		seen->view = op->result->view;
	} else {
		seen->why = op->result->err;
		if (read_from_table(op, seen, vpath->path) < 0) {
			free(seen);
			op_fail(op);
			return;
		}
	}
	vpath->seen = seen;
	vpath_expire_probe_result(vpath, &seen->view);
	op->after_look(op);
}

static enum mount_health diagnose(const struct job_result *result, const struct mount_layer *layer)
{
	if (result->status == JOB_HUNG)
		return MOUNT_HUNG;
	if (result->status != JOB_DONE || result->dead_errno == 0)
		return MOUNT_OK;
	return result->dead_errno == ENOTCONN && mount_layer_is_fuse(layer) ? MOUNT_DEAD
									    : MOUNT_BROKEN;
}

static void probed(struct op *op)
{
	static const char *const alarms[MOUNT_HEALTH_COUNT] = {
		[MOUNT_DEAD] = "is dead: its FUSE daemon has ended",
		[MOUNT_BROKEN] = "is dead; check its storage, then see 'nssup recover --dry-run'",
		[MOUNT_HUNG] = "does not answer; check its storage and the network",
	};
	struct volume_path *vpath = op->looked_at;
	struct observation *seen = vpath->seen;
	enum mount_health probe_result = diagnose(op->result, &seen->view.stacks[seen->probed].top);

	if (vpath->device_removed)
		probe_result = MOUNT_BROKEN;
	if (probe_result != MOUNT_OK && probe_result != vpath->probe_result && !vpath->stands_for)
		log_warn("volume '%s': the mount at '%s' %s", volume_label(vpath->volume),
			 vpath->path, alarms[probe_result]);
	vpath->probe_result = probe_result;
	vpath->uncovered = probe_result == MOUNT_DEAD && scratch_was_taken_off(vpath);
	vpath->probed_device = seen->view.stacks[0].top.device;
	seen->probed = probe_result == MOUNT_OK ? seen->probed + 1 : MOUNT_VIEW_MAX;
	op->after_look(op);
}

bool look_at(struct op *op, struct volume_path *vpath, enum look_depth depth, op_fn *again)
{
	struct observation *seen = vpath->seen;

	op->looked_at = vpath;
	op->after_look = again;
	if (!seen) {
		op_job(op, &(struct job){ .kind = JOB_INSPECT }, vpath->path, "", inspected);
		return false;
	}
	if (depth == LOOK_MOUNTS || seen->probed >= seen->view.count ||
	    (depth == LOOK_PROBE_FUSE && !view_has_fuse(&seen->view)))
		return true;
	op_job(op,
	       &(struct job){ .kind = JOB_PROBE,
			      .probes_fuse =
				      mount_layer_is_fuse(&seen->view.stacks[seen->probed].top) },
	       vpath->path, seen->view.stacks[seen->probed].below, probed);
	return false;
}

bool look_at_targets(struct op *op, const struct volume_path *staging, enum look_depth depth,
		     op_fn *again)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (vpath_is_target_of(vpath, staging) && !look_at(op, vpath, depth, again))
			return false;
	return true;
}

void look_again(struct volume_path *vpath)
{
	free(vpath->seen);
	vpath->seen = NULL;
}

void look_again_at_all(struct volume *volume)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry)
		look_again(vpath);
}

struct volume_path *first_live_target(const struct volume_path *staging)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &staging->volume->paths, entry)
		if (vpath_is_target_of(vpath, staging) && vpath_is_known(vpath) &&
		    !vpath->stands_for && vpath->seen && vpath_is_live(vpath, &vpath->seen->view))
			return vpath;
	return NULL;
}
