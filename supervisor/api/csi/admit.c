#include <string.h>

#include "nsutil/hash.h"
#include "nsutil/log.h"
#include "supervisor/api/csi/quirks.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/call.h"
#include "supervisor/volume/dirs.h"
#include "supervisor/volume/inspect.h"

static int pass_untracked(struct op *op)
{
	return then(op_push(op, &passing_call, NULL, 0), STEP_DONE);
}

/* With the reason in op->err. */
static int refuse(struct op *op)
{
	return op_guard_waived(op) ? pass_untracked(op) : -1;
}

/* A path that is not the volume's own for this level, at, above or beneath `path`. */
static struct volume_path *find_conflict(const struct op *op, enum level level, const char *path)
{
	const struct volume_table *volumes = &op->node->volumes;
	struct volume_path *same = vpath_find(volumes, path), *around, *within;

	if (same)
		return same->volume == op->volume && vpath_level(same) == level ? NULL : same;
	if (!op->caller.request->is_setup)
		return NULL;
	around = vpath_around(volumes, path);
	if (around && around->volume != op->volume)
		return around;
	within = vpath_within(volumes, path);
	return within && within->volume != op->volume ? within : NULL;
}

static void evict(struct op *op, struct volume_path *other)
{
	struct volume *volume = other->volume;

	log_info("volume '%s': nothing is left of it at '%s', which volume '%s' now uses",
		 volume_label(volume), other->path, volume_label(op->volume));
	vpath_free(&op->node->volumes, other);
	checkpoint_note_volume(&op->node->volumes, volume, STORE_TEARDOWN);
	volume_release(op->node, volume);
}

static int yield_to(struct op *op, const struct volume_path *other)
{
	err_fill(&op->err, ERR_CONFLICT, 0, "'%s' holds a mount of volume '%s'", other->path,
		 volume_label(other->volume));
	if (op_guard_waived(op))
		return pass_untracked(op);
	if (op->caller.request->is_setup)
		return -1;
	/* This volume is not there, and the plugin would unmount the one that is. */
	log_warn("volume '%s': answering OK without the plugin: %s", volume_label(op->volume),
		 op->err.msg);
	return STEP_DONE;
}

static int resolve_conflict(struct op *op, struct volume_path *other)
{
	struct volume_call *vc = (struct volume_call *)op;
	uint64_t hash = hash_text(HASH_START, other->path);

	if (!op->result || vc->other_path_hash != hash) {
		vc->other_path_hash = hash;
		return then(op_job(op, &(struct job){ .kind = JOB_INSPECT }, other->path, ""),
			    STEP_AGAIN);
	}
	if (op->result->status != JOB_DONE || op->result->view.count > 0 || other->volume->managed)
		return yield_to(op, other);
	if (other->volume == op->volume ? vpath_is_in_use(op, other)
					: volume_is_busy(other->volume))
		return err_set(&op->err, ERR_PENDING, 0,
			       "a call for volume '%s' is at work on '%s'",
			       volume_label(other->volume), other->path);
	if (!op->caller.request->is_setup)
		return pass_untracked(op);
	evict(op, other);
	return STEP_AGAIN;
}

/* The path is in the table before it is inspected, so that nobody removes a directory that the
 * inspection has seen. */
static int claim(struct op *op, enum level level, const char *path, struct volume_path **claimed)
{
	struct volume_table *volumes = &op->node->volumes;
	struct volume_path *other = find_conflict(op, level, path);
	enum vpath_kind kind = level == LEVEL_STAGE ? VPATH_STAGING : VPATH_TARGET;

	if (other)
		return resolve_conflict(op, other);
	*claimed = vpath_find(volumes, path) ?: vpath_new(volumes, op->volume, kind, path);
	if (!*claimed)
		return err_nomem(&op->err);
	if (dirs_are_changing(volumes, path))
		return then(op_sleep(op, DIRS_PAUSE_MS), STEP_AGAIN);
	return inspect(op, *claimed, INSPECT_MOUNTS);
}

int claim_path(struct op *op)
{
	const char *path = ((struct volume_call *)op)->path;
	const struct volume_path *known = vpath_find(&op->node->volumes, path);

	if (known && known->volume == op->volume && vpath_is_busy(op, known))
		return then(op_park(op), STEP_AGAIN);
	return claim(op, op->caller.request->level, path, &op->caller.vpath);
}

int claim_staging(struct op *op)
{
	struct volume_call *vc = (struct volume_call *)op;
	const struct volume_path *known =
		volume_find_path(&op->node->volumes, op->volume, VPATH_STAGING, vc->staging_path);

	if (vpath_is_busy(op, known) && known->state.phase == PHASE_TEARDOWN)
		return then(op_park(op), STEP_RESTART);
	return vc->staging_path ? claim(op, LEVEL_STAGE, vc->staging_path, &vc->staging)
				: STEP_NEXT;
}

/* The state is the path. */
static int resolve_symlinks(struct op *op)
{
	return op_job(op, &(struct job){ .kind = JOB_RESOLVE }, op_state(op), "");
}

static int pass_unless_on_state(struct op *op)
{
	if (op->result->status != JOB_DONE || !node_overlaps_state(op->node, op->result->resolved))
		return pass_untracked(op);
	err_fill(&op->err, ERR_INVALID, 0,
		 "'%s' leads to '%s', which overlaps nssup's state directory", (char *)op_state(op),
		 op->result->resolved);
	return refuse(op);
}

static const struct sequence through_symlink = { .steps = { resolve_symlinks,
							    pass_unless_on_state } };

/* STEP_NEXT unless a symlink leads the path elsewhere. */
static int check_beneath_root(struct op *op, const struct volume_path *vpath,
			      struct wire_span given)
{
	const struct observation *seen = vpath->work.seen;

	if (seen->from_table && seen->why.kind == ERR_INVALID)
		op->err = seen->why;
	else if (seen->view.kind == PATH_SYMLINK &&
		 !symlink_may_be_plugins(op->node, vpath, &seen->view))
		err_fill(&op->err, ERR_INVALID, 0, "it is a symbolic link");
	else
		return STEP_NEXT;
	roots_refuse(&op->node->roots, vpath_level(vpath), given, &op->err);
	if (op->node->roots.count > 0)
		return refuse(op);
	log_warn("volume '%s' passes unsupervised, since no root is configured and %s",
		 volume_label(op->volume), op->err.msg);
	return then(op_push(op, &through_symlink, vpath->path, strlen(vpath->path) + 1), STEP_DONE);
}

int check_path_is_beneath_root(struct op *op)
{
	return check_beneath_root(op, op->caller.vpath, op->caller.request->path);
}

int check_staging(struct op *op)
{
	struct volume_call *vc = (struct volume_call *)op;
	const struct request *request = op->caller.request;
	struct volume_path *staging = vc->staging;
	int where = staging ? check_beneath_root(op, staging, request->staging_path) : STEP_NEXT;

	if (where != STEP_NEXT || !staging || vpath_is_known(staging))
		return where;
	if (vpath_view(staging)->count > 0) {
		log_info("volume '%s': adopting the mount at '%s'", volume_label(op->volume),
			 staging->path);
		staging->record.traits = request->traits;
		staging->record.traits.had_secrets = false;
		op->volume->unsaved = op->caller.adopted_staging = true;
		return vpath_adopt(staging, vpath_view(staging), &op->err);
	}
	if (vc->staging_supplied)
		return quirks_supply_stage(op, staging);
	vc->staging = NULL;
	if (!node_was_unstaged(op->node, op->volume->id, staging->path) || request->traits.block)
		return STEP_NEXT;
	err_fill(&op->err, ERR_STATE, 0, "it has been unstaged from '%s'; stage it first",
		 staging->path);
	return refuse(op);
}
