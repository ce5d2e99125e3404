#include <string.h>

#include "nsutil/log.h"
#include "nsutil/path.h"
#include "supervisor/api/csi/quirks.h"
#include "supervisor/api/csi/volume_call.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/dirs.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/walk.h"

/* With the reason in op->err. */
static void refuse(struct op *op)
{
	(op_guard_waived(op) ? volume_call_pass : op_fail)(op);
}

/* A path that is not the volume's own for this level, at, above or beneath `path`. */
static struct volume_path *find_rival(const struct op *op, enum level level, const char *path)
{
	const struct volume_table *volumes = &op->node->volumes;
	struct volume_path *same = vpath_find(volumes, path), *around, *within;

	if (same)
		return same->volume == op->volume && same->level == level ? NULL : same;
	if (!op->request->is_setup)
		return NULL;
	around = vpath_around(volumes, path);
	if (around && around->volume != op->volume)
		return around;
	within = vpath_within(volumes, path);
	return within && within->volume != op->volume ? within : NULL;
}

static void rival_inspected(struct op *op)
{
	struct volume_call *vc = (struct volume_call *)op;

	vc->rival_mounted = op->result->status != JOB_DONE || op->result->view.count > 0;
	volume_call_admit(op);
}

static void evict(struct op *op, struct volume_path *rival)
{
	struct volume *volume = rival->volume;

	log_info("volume '%s': nothing is left of it at '%s', which volume '%s' now uses",
		 volume_label(volume), rival->path, volume_label(op->volume));
	vpath_free(&op->node->volumes, rival);
	checkpoint_note_volume(&op->node->volumes, volume, STORE_TEARDOWN);
	volume_release(op->node, volume);
}

static void yield_to_rival(struct op *op, const struct volume_path *rival)
{
	err_fill(&op->err, ERR_CONFLICT, 0, "'%s' holds a mount of volume '%s'", rival->path,
		 volume_label(rival->volume));
	if (op->request->is_setup) {
		refuse(op);
	} else if (op_guard_waived(op)) {
		volume_call_pass(op);
	} else {
		/* This volume is not there, and the plugin would unmount the one that is. */
		log_warn("volume '%s': answering OK without the plugin: %s",
			 volume_label(op->volume), op->err.msg);
		op_end(op);
	}
}

/* True if nothing stands in the way of `path`. Otherwise it has taken control. */
static bool path_is_free(struct op *op, enum level level, const char *path)
{
	struct volume_call *vc = (struct volume_call *)op;
	struct volume_path *rival = find_rival(op, level, path);

	if (!rival)
		return true;

	bool inspected = vc->rival_path && strcmp(vc->rival_path, rival->path) == 0;
	free(vc->rival_path);
	vc->rival_path = inspected ? NULL : strdup(rival->path);
	if (!inspected && !vc->rival_path) {
		op_fail_nomem(op);
	} else if (!inspected) {
		op_job(op, &(struct job){ .kind = JOB_INSPECT }, rival->path, "", rival_inspected);
	} else if (vc->rival_mounted || rival->volume->managed) {
		yield_to_rival(op, rival);
	} else if (rival->volume != op->volume && volume_is_busy(rival->volume)) {
		op_fail_with(op, ERR_PENDING, "a call for volume '%s' is at work on '%s'",
			     volume_label(rival->volume), rival->path);
	} else if (!op->request->is_setup) {
		volume_call_pass(op);
	} else {
		evict(op, rival);
		op_later(op, 0, volume_call_admit);
	}
	return false;
}

/* The path is there before the look, so that nobody removes a directory that the look has seen. */
static struct volume_path *claim(struct op *op, enum level level, const char *path)
{
	struct volume_table *volumes = &op->node->volumes;

	if (!path_is_free(op, level, path))
		return NULL;

	struct volume_path *vpath = vpath_find(volumes, path);
	if (!vpath && !(vpath = vpath_new(volumes, op->volume, level, path)))
		op_fail_nomem(op);
	else if (dirs_are_changing(volumes, path))
		op_later(op, DIRS_PAUSE_MS, volume_call_admit);
	else if (look_at(op, vpath, LOOK_MOUNTS, volume_call_admit))
		return vpath;
	return NULL;
}

/* True unless a symlink leads the path elsewhere; then it has taken control. */
static bool stays_beneath_root(struct op *op, const struct volume_path *vpath,
			       struct wire_span given)
{
	const struct observation *seen = vpath->seen;
	/* Some plugins publish a symlink, which a repeated call then finds. */
	bool plugins_link = vpath->level == LEVEL_PUBLISH && vpath_is_known(vpath);

	if (seen->from_table && seen->why.kind == ERR_INVALID)
		op->err = seen->why;
	else if (seen->view.kind == PATH_SYMLINK && !plugins_link)
		err_fill(&op->err, ERR_INVALID, 0, "it is a symbolic link");
	else
		return true;
	roots_refuse(&op->node->roots, vpath->level, given, &op->err);
	if (op->node->roots.count > 0) {
		refuse(op);
		return false;
	}
	log_warn("volume '%s' passes unsupervised, since no root is configured and %s",
		 volume_label(op->volume), op->err.msg);
	volume_call_pass(op);
	return false;
}

/* For a publish. Sets *staging to NULL if there is nothing to check it against. False if it has
 * taken control. */
static bool admit_staging(struct op *op, struct volume_path **staging)
{
	const char *path = ((struct volume_call *)op)->staging_path;
	struct volume_path *vpath = *staging = path ? claim(op, LEVEL_STAGE, path) : NULL;

	if (!path)
		return true;
	if (!vpath || !stays_beneath_root(op, vpath, op->request->staging_path))
		return false;
	if (vpath_is_known(vpath))
		return true;
	if (vpath->seen->view.count > 0) {
		log_info("volume '%s': adopting the mount at '%s'", volume_label(op->volume), path);
		vpath->traits = op->request->traits;
		vpath->traits.had_secrets = false;
		op->volume->unsaved = op->adopted_staging = true;
		if (vpath_adopt(vpath, &vpath->seen->view, &op->err) == 0)
			return true;
		op_fail(op);
		return false;
	}
	if (((struct volume_call *)op)->staging_supplied)
		return quirks_supply_stage(op, vpath);
	*staging = NULL;
	if (!node_was_unstaged(op->node, op->volume->id, path) || op->request->traits.block)
		return true;
	err_fill(&op->err, ERR_STATE, 0, "it has been unstaged from '%s'; stage it first", path);
	refuse(op);
	return false;
}

static void admit_setup(struct op *op, struct volume_path *vpath)
{
	struct volume_call *vc = (struct volume_call *)op;
	struct volume_path *staging = NULL;

	if (!stays_beneath_root(op, vpath, op->request->path))
		return;
	quirks_skip_repeat(op, vpath);
	if (vpath->level == LEVEL_STAGE) {
		quirks_keep_staged(op, vpath);
		drive_to(op, vpath, NULL, VOL_READY, volume_call_arrived);
	} else if (vpath->phase == PHASE_UP && walk_is_on(op->volume, vpath->path) &&
		   vpath->traits.read_only == op->request->traits.read_only &&
		   !op->request->traits.block) {
		volume_call_arrived(op);
	} else if (admit_staging(op, &staging)) {
		quirks_keep_staged(op, staging);
		if ((staging || !vpath->established) &&
		    vpath_set_staging(vpath, vc->staging_path) < 0)
			op_fail_nomem(op);
		else
			drive_to(op, staging, vpath, PUBLISHED, volume_call_arrived);
	}
}

void volume_call_admit(struct op *op)
{
	const struct request *request = op->request;
	struct volume_path *vpath = claim(op, request->level, ((struct volume_call *)op)->path);

	if (!vpath)
		return;
	op->requested = vpath;
	if (request->is_setup)
		admit_setup(op, vpath);
	else if (request->level == LEVEL_STAGE)
		drive_unstage(op, vpath, volume_call_arrived);
	else
		quirks_unpublish(op, vpath);
}
