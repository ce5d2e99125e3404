#include "supervisor/volume/managed.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/hash.h"
#include "nsutil/path.h"
#include "supervisor/volume/dirs.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/request/entries.h"

/* Not in the state directory: whoever deletes that would delete through the mounts. */
#define DEFAULT_STAGING_DIR "/run/nssup/staging"

/* Far more than its targets can need, unless a daemon dies as soon as it has started. */
enum {
	ROUNDS_MAX = 1000
};

const char *managed_pending_call(const struct volume *volume)
{
	const struct managed *managed = volume->managed;

	if (!volume->id)
		return "create";
	if (managed->goal == GOAL_ATTACHED)
		return managed->attachment == PHASE_UP ? NULL : "attach";
	if (managed->attachment != PHASE_DOWN)
		return "detach";
	return managed->goal == GOAL_DELETED ? "delete" : NULL;
}

bool managed_has_secrets(const struct node *node, const struct volume *volume,
			 struct wire_span offered)
{
	return !volume->managed->had_secrets || volume->managed->secrets.size > 0 ||
	       offered.size > 0 || node->secrets.size > 0;
}

int managed_put_secrets(struct op *op, uint32_t field)
{
	struct managed *managed = op->volume->managed;

	bool lost = managed->had_secrets && managed->secrets.size == 0;
	if (op->secrets.size > 0 && (lost || op->secrets_win) &&
	    wire_buffer_set(&managed->secrets, op->secrets) < 0)
		return err_nomem(&op->err);
	if (!managed_has_secrets(op->node, op->volume, op->secrets))
		return err_set(&op->err, ERR_STATE, 0, "it needs its secrets; give --secrets FILE");
	entries_copy(
		&op->outgoing, field,
		wire_buffer_span(managed->secrets.size ? &managed->secrets : &op->node->secrets),
		ENTRIES_FIELD);
	return 0;
}

/* Makes op->request the one that an orchestrator would send for the path. */
static int compose(struct op *op, struct volume_path *vpath)
{
	const struct request_layout *layout = &request_layouts[vpath->level];
	const struct managed *managed = op->volume->managed;
	struct wire_buffer *out = &op->outgoing;

	wire_buffer_free(out);
	wire_put_bytes(out, REQUEST_ID, op->volume->id, strlen(op->volume->id));
	entries_copy(out, REQUEST_PUBLISH_CONTEXT, wire_buffer_span(&managed->publish_context),
		     ENTRIES_FIELD);
	if (vpath->staging_path)
		wire_put_bytes(out, layout->staging_path, vpath->staging_path,
			       strlen(vpath->staging_path));
	wire_put_bytes(out, layout->path, vpath->path, strlen(vpath->path));
	wire_put_bytes(out, layout->capability, managed->capability.data, managed->capability.size);
	if (layout->read_only && vpath->asked_read_only)
		wire_put_varint(out, layout->read_only, 1);
	entries_copy(out, layout->context, wire_buffer_span(&managed->context), ENTRIES_FIELD);
	if (managed_put_secrets(op, layout->secrets) < 0)
		return -1;
	if (out->failed)
		return err_nomem(&op->err);

	request_free(op->request);
	op->requested = vpath;
	op->request = request_new(vpath->level, true, wire_buffer_span(out), op->node->settings,
				  link_facts(op->node->link), &op->err);
	return op->request ? 0 : -1;
}

static void converge(struct op *op);

static void raise_vpath(struct op *op, struct volume_path *staging, struct volume_path *target)
{
	if (compose(op, target ? target : staging) < 0)
		op_fail(op);
	else
		drive_to(op, staging, target, target ? PUBLISHED : VOL_READY, converge);
}

static struct volume_path *find_vpath(struct volume *volume, enum level level, bool wanted)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry)
		if (vpath->level == level && vpath->wanted == wanted && vpath_is_known(vpath) &&
		    !vpath->stands_for)
			return vpath;
	return NULL;
}

static struct volume_path *new_staging(struct op *op)
{
	struct node *node = op->node;
	const struct root *root = roots_first(&node->roots, LEVEL_STAGE);
	char path[PATH_MAX], state_dir[PATH_MAX];
	int length = PATH_MAX;

	if (root)
		length = snprintf(path, sizeof path, "%s/%s", root->path[1] ? root->path : "",
				  op->volume->name);
	else if (path_resolve(state_dir, node->settings->state_dir, &op->err) == 0)
		length = snprintf(path, sizeof path, DEFAULT_STAGING_DIR "/%016llx/%s",
				  (unsigned long long)hash_text(HASH_START, state_dir),
				  op->volume->name);

	struct volume_path *vpath = length < PATH_MAX ? vpath_find(&node->volumes, path) : NULL;
	if (vpath && vpath->volume == op->volume && vpath->level == LEVEL_STAGE)
		return vpath;
	if (length >= PATH_MAX || vpath_around(&node->volumes, path) ||
	    vpath_within(&node->volumes, path)) {
		err_fill(&op->err, ERR_CONFLICT, 0,
			 "its staging path is taken; set --staging-root");
		return NULL;
	}
	vpath = vpath_new(&node->volumes, op->volume, LEVEL_STAGE, path);
	if (!vpath)
		(void)err_nomem(&op->err);
	return vpath;
}

/* Returns true if it has taken control. */
static bool lower_unwanted(struct op *op)
{
	struct volume *volume = op->volume;
	struct volume_path *vpath = find_vpath(volume, LEVEL_PUBLISH, false);

	if (vpath) {
		drive_to(op, NULL, vpath, VOL_READY, converge);
		return true;
	}
	if (find_vpath(volume, LEVEL_PUBLISH, true))
		return false;
	vpath = find_vpath(volume, LEVEL_STAGE, true);
	if (!vpath)
		vpath = find_vpath(volume, LEVEL_STAGE, false);
	if (!vpath)
		return false;
	vpath->wanted = false;
	volume->unsaved = true;
	drive_unstage(op, vpath, converge);
	return true;
}

static bool is_sound(const struct volume_path *vpath)
{
	enum mount_health health = vpath_health(vpath, &vpath->seen->view);

	return vpath->phase == PHASE_UP && health != MOUNT_MISSING && health != MOUNT_DEAD;
}

/* Returns true if it has taken control. */
static bool raise_if_needed(struct op *op, struct volume_path *staging, struct volume_path *target)
{
	struct volume_path *vpath = target ? target : staging;

	if (dirs_are_changing(&op->node->volumes, vpath->path)) {
		op_later(op, DIRS_PAUSE_MS, converge);
		return true;
	}
	if (!look_at(op, vpath, LOOK_PROBE_FUSE, converge))
		return true;
	if (is_sound(vpath))
		return false;
	if (vpath->phase == PHASE_DOWN && !vpath->established && vpath->seen->view.count > 0) {
		vpath_give_up(vpath);
		op->volume->unsaved = true;
		op_fail_with(
			op, ERR_CONFLICT,
			"something else is mounted at '%s'; unmount that, or give another path",
			vpath->path);
	} else if (target && vpath_set_staging(target, staging ? staging->path : NULL) < 0) {
		op_fail_nomem(op);
	} else {
		raise_vpath(op, staging, target);
	}
	return true;
}

static bool raise_wanted(struct op *op)
{
	struct volume_path *staging = NULL, *vpath;

	if (!find_vpath(op->volume, LEVEL_PUBLISH, true))
		return false;
	if (link_facts(op->node->link)->stage) {
		staging = find_vpath(op->volume, LEVEL_STAGE, true);
		if (!staging && !(staging = new_staging(op))) {
			op_fail(op);
			return true;
		}
		if (raise_if_needed(op, staging, NULL))
			return true;
	}
	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (vpath->level == LEVEL_PUBLISH && vpath->wanted && !vpath->stands_for &&
		    raise_if_needed(op, staging, vpath))
			return true;
	return false;
}

static void converge(struct op *op)
{
	struct volume *volume = op->volume;
	const struct managed *managed = volume->managed;

	op->arrived = converge;
	op->requested = NULL;
	if (op->failed || !managed) {
		op->relay = false;
		op->converged(op);
	} else if (!node_has_plugin(op->node) ||
		   !link_facts(op->node->link)->known[ASK_CONTROLLER]) {
		op_fail_with(op, ERR_PLUGIN_DOWN, "the plugin is not ready");
	} else if (++op->rounds > ROUNDS_MAX) {
		op_fail_with(op, ERR_PENDING, MOUNTS_KEEP_CHANGING);
	} else if (!volume->id) {
		controller_create(op, converge);
	} else if (lower_unwanted(op)) {
		return;
	} else if (managed->attachment !=
		   (managed->goal == GOAL_ATTACHED ? PHASE_UP : PHASE_DOWN)) {
		drive_to(op, NULL, NULL, managed->goal == GOAL_ATTACHED ? NODE_READY : CREATED,
			 converge);
	} else if (managed->goal == GOAL_DELETED) {
		controller_delete(op, converge);
	} else if (!raise_wanted(op)) {
		op->converged(op);
	}
}

void managed_converge(struct op *op, op_fn *arrived)
{
	op->converged = arrived;
	converge(op);
}
