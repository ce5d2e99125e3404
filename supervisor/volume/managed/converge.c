#include "supervisor/volume/managed/managed.h"

#include <stdio.h>

#include "nsutil/hash.h"
#include "supervisor/volume/call.h"
#include "supervisor/volume/dirs.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/secrets/choose.h"
#include "supervisor/volume/secrets/keep.h"

/* Not in the state directory: whoever deletes that would delete through the mounts. */
#define DEFAULT_STAGING_DIR "/run/nssup/staging"

/* Far more than its targets can need, unless a daemon dies as soon as it has started. */
enum {
	ROUNDS_MAX = 1000
};

static void *decode(struct op *op, const ProtobufCMessageDescriptor *type,
		    const struct wire_buffer *message)
{
	return csi_unpack(type, wire_buffer_span(message), &op->err);
}

int managed_fields_decode(struct op *op, struct managed_fields *fields)
{
	const ProtobufCMessageDescriptor *map = &csi__v1__map__descriptor;
	struct managed *managed = op->volume->managed;

	if (!managed_has_secrets(op->node, op, op->volume))
		return err_set(&op->err, ERR_STATE, 0, "%s",
			       secrets_reason_to_wait(op->volume, NULL));
	if (secrets_keep_managed(op, secrets_for_managed(op->node, op, op->volume)) < 0)
		return -1;
	*fields = (struct managed_fields){
		.capability =
			decode(op, &csi__v1__volume_capability__descriptor, &managed->capability),
		.context = decode(op, map, &managed->context),
		.publish_context = decode(op, map, &managed->publish_context),
		.secrets = decode(op, map, &managed->secrets),
	};
	if (fields->capability && fields->context && fields->publish_context && fields->secrets)
		return 0;
	return err_wrap(&op->err, "its record cannot be read");
}

void managed_fields_free(struct managed_fields *fields)
{
	csi_free(fields->capability);
	csi_free(fields->context);
	csi_free(fields->publish_context);
	csi_free(fields->secrets);
}

/* Gives the operation the request that an orchestrator would send for the path. */
static int compose(struct op *op, struct volume_path *vpath)
{
	Csi__V1__NodePublishVolumeRequest publish = CSI__V1__NODE_PUBLISH_VOLUME_REQUEST__INIT;
	AUTO_MANAGED_FIELDS struct managed_fields fields = { 0 };
	AUTO_WIRE struct wire_buffer message = { 0 };
	bool is_staging = vpath->kind == VPATH_STAGING;

	if (managed_fields_decode(op, &fields) < 0)
		return -1;
	publish.volume_id = csi_bytes(op->volume->id);
	publish.staging_target_path =
		csi_bytes(is_staging ? vpath->path : vpath->record.staging_path);
	publish.target_path = csi_bytes(vpath->path);
	publish.volume_capability = fields.capability;
	publish.readonly = vpath->record.asked_read_only;
	CSI_BORROW(&publish, publish_context, fields.publish_context, entries);
	CSI_BORROW(&publish, volume_context, fields.context, entries);
	CSI_BORROW(&publish, secrets, fields.secrets, entries);
	if (is_staging)
		request_put_stage(&message, &publish);
	else
		wire_append_message(&message, &publish.base);
	if (message.failed)
		return err_nomem(&op->err);

	request_free(op->caller.request);
	op->caller.vpath = vpath;
	op->caller.request = request_new(vpath_level(vpath), true, wire_buffer_span(&message),
					 op->node->settings, link_facts(op->node->link), &op->err);
	return op->caller.request ? 0 : -1;
}

static struct volume_path *find_vpath(struct volume *volume, enum vpath_kind kind, bool wanted)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry)
		if (vpath->kind == kind && vpath->state.wanted == wanted && vpath_is_known(vpath))
			return vpath;
	return NULL;
}

static struct volume_path *new_staging(struct op *op)
{
	struct node *node = op->node;
	const struct root *root = roots_first(&node->roots, LEVEL_STAGE);
	char path[PATH_MAX];
	int length;

	if (root)
		length = snprintf(path, sizeof path, "%s/%s", root->path[1] ? root->path : "",
				  op->volume->name);
	else
		length = snprintf(path, sizeof path, DEFAULT_STAGING_DIR "/%016llx/%s",
				  (unsigned long long)hash_text(HASH_START, node->state_dir),
				  op->volume->name);

	struct volume_path *vpath = length < PATH_MAX ? vpath_find(&node->volumes, path) : NULL;
	if (vpath && vpath->volume == op->volume && vpath->kind == VPATH_STAGING)
		return vpath;
	if (length >= PATH_MAX || vpath_around(&node->volumes, path) ||
	    vpath_within(&node->volumes, path))
		return err_set_null(&op->err, ERR_CONFLICT, 0,
				    "its staging path is taken; set --staging-root");
	vpath = vpath_new(&node->volumes, op->volume, VPATH_STAGING, path);
	return vpath ?: err_nomem_null(&op->err);
}

struct converging {
	const char *target;
	unsigned rounds;
};

/* Whether the target is this operation's to see to now. */
static bool is_due(struct op *op, const struct volume_path *vpath, bool wanted)
{
	const struct converging *s = op_state(op);

	return vpath->kind == VPATH_TARGET && vpath_is_known(vpath) &&
	       vpath->state.wanted == wanted &&
	       (!vpath_is_busy(op, vpath) || !*s->target || strcmp(vpath->path, s->target) == 0);
}

static int begin_round(struct op *op)
{
	struct converging *s = op_state(op);

	op->caller.vpath = NULL;
	if (!op->volume->managed || op->volume->managed->create_failed)
		return STEP_DONE;
	if (!node_has_plugin(op->node) || !link_facts(op->node->link)->known[ASK_CONTROLLER])
		return err_set(&op->err, ERR_PLUGIN_DOWN, 0, "the plugin is not ready");
	if (++s->rounds > ROUNDS_MAX)
		return err_set(&op->err, ERR_PENDING, 0, MOUNTS_KEEP_CHANGING);
	return STEP_NEXT;
}

static int create(struct op *op)
{
	return op->volume->id ? STEP_NEXT : then(controller_create(op), STEP_RESTART);
}

void managed_give_up_path(struct volume_path *vpath)
{
	if (vpath->state.phase == PHASE_DOWN && vpath->state.established) {
		state_change(&vpath->state, EVENT_DOWN);
		state_change(&vpath->state, EVENT_TEARDOWN_BEGUN);
	}
	state_change(&vpath->state, EVENT_UNWANTED);
	vpath->volume->unsaved = true;
}

/* After a setup that timed out, a teardown counts only the second time. */
static int take_down(struct op *op, struct volume_path *vpath)
{
	vpath->observed.overdue = vpath->observed.overdue && !op->unsettled;
	return then(drive_down(op, vpath), STEP_RESTART);
}

static int unpublish(struct op *op)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (is_due(op, vpath, false) ||
		    (vpath->kind == VPATH_SCRATCH && vpath_is_known(vpath) &&
		     !vpath_is_busy(op, vpath) && scratch_is_spent(&op->node->volumes, vpath)))
			return take_down(op, vpath);
	return STEP_NEXT;
}

static int unstage(struct op *op)
{
	struct volume *volume = op->volume;
	struct volume_path *staging =
		find_vpath(volume, VPATH_STAGING, true) ?: find_vpath(volume, VPATH_STAGING, false);

	if (!staging || find_vpath(volume, VPATH_TARGET, true))
		return STEP_NEXT;
	managed_give_up_path(staging);
	return take_down(op, staging);
}

static int attach_or_detach(struct op *op)
{
	const struct managed *managed = op->volume->managed;
	bool attach = managed->goal == GOAL_ATTACHED;
	const struct volume_path *vpath;

	if (managed->attachment.phase == (attach ? PHASE_UP : PHASE_DOWN))
		return STEP_NEXT;
	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (!attach && vpath->state.phase != PHASE_DOWN)
			return err_set(&op->err, ERR_PENDING, 0, "it is still in use at '%s'",
				       vpath->path);
	return then(drive_to(op, NULL, NULL, attach ? NODE_READY : CREATED), STEP_RESTART);
}

static int delete_volume(struct op *op)
{
	if (op->volume->managed->goal == GOAL_DELETED)
		return then(controller_delete(op), STEP_RESTART);
	return STEP_NEXT;
}

/* For `target`, or with NULL for `staging`. STEP_NEXT if it is up and sound. */
static int set_up_if_needed(struct op *op, struct volume_path *staging, struct volume_path *target)
{
	struct volume_path *vpath = target ? target : staging;

	if (vpath_is_busy(op, vpath))
		return then(op_park(op), STEP_RESTART);
	if (dirs_are_changing(&op->node->volumes, vpath->path))
		return then(op_sleep(op, DIRS_PAUSE_MS), STEP_RESTART);
	if (!is_inspected(vpath, INSPECT_PROBE_ALL))
		return then(inspect(op, vpath, INSPECT_PROBE_ALL), STEP_RESTART);

	enum mount_health health = vpath_health(vpath, vpath_view(vpath));
	if (vpath->state.phase == PHASE_UP && health != MOUNT_MISSING && health != MOUNT_DEAD)
		return STEP_NEXT;
	if (vpath->state.phase == PHASE_DOWN && !vpath->state.established &&
	    vpath_view(vpath)->count > 0) {
		state_change(&vpath->state, EVENT_DOWN);
		op->volume->unsaved = true;
		return err_set(
			&op->err, ERR_CONFLICT, 0,
			"something else is mounted at '%s'; unmount that, or give another path",
			vpath->path);
	}
	if (target && vpath_set_staging(target, staging ? staging->path : NULL) < 0)
		return err_nomem(&op->err);
	if (compose(op, vpath) < 0)
		return -1;
	return then(drive_to(op, staging, target, target ? PUBLISHED : VOL_READY), STEP_RESTART);
}

static int stage(struct op *op)
{
	if (!link_facts(op->node->link)->stage || !find_vpath(op->volume, VPATH_TARGET, true))
		return STEP_NEXT;

	struct volume_path *staging =
		find_vpath(op->volume, VPATH_STAGING, true) ?: new_staging(op);
	if (!staging)
		return -1;
	/* An unstage may have been recorded, and never begun. */
	if (staging->state.phase == PHASE_UP && !staging->state.wanted) {
		state_change(&staging->state, EVENT_WANTED);
		op->volume->unsaved = true;
	}
	return set_up_if_needed(op, staging, NULL);
}

static int publish(struct op *op)
{
	bool stages = link_facts(op->node->link)->stage;
	struct volume_path *staging = stages ? find_vpath(op->volume, VPATH_STAGING, true) : NULL;
	struct volume_path *vpath;
	int where = STEP_NEXT;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (where == STEP_NEXT && is_due(op, vpath, true))
			where = set_up_if_needed(op, staging, vpath);
	return where;
}

static int expand(struct op *op)
{
	return expand_if_due(op, false);
}

/* A step that has something to do does it, and begins another round. */
static const struct sequence converge = {
	.steps = {
		begin_round,
		create,
		unpublish,
		unstage,
		attach_or_detach,
		delete_volume,
		stage,
		publish,
		expand,
	},
};

int managed_converge(struct op *op, const char *target)
{
	return op_run(op, &converge, (struct converging){ .target = target });
}
