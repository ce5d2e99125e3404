#include "supervisor/api/csi/quirks.h"
#include "supervisor/volume/call.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/map.h"
#include "supervisor/volume/scratch.h"
#include "supervisor/volume/walk.h"

static int drive_to_staged(struct op *op)
{
	quirks_keep_staged(op, op->caller.vpath);
	return drive_to(op, op->caller.vpath, NULL, VOL_READY);
}

static bool map_must_wait(const struct volume_call *vc)
{
	const struct ownership_spec *spec = &vc->op.caller.request->spec;

	return spec->method != OWN_METHOD_WALK && !ownership_spec_is_empty(spec) &&
	       vc->op.volume->walk && !walk_is_on(vc->op.volume, vc->path);
}

/* A new target would have no map while it waits, and Nomad takes any mount for a success. */
static int await_other_walk(struct op *op)
{
	struct volume_call *vc = (struct volume_call *)op;
	const struct volume_path *target = vpath_find(&op->node->volumes, vc->path);

	if (!map_must_wait(vc) || (target && target->state.phase != PHASE_DOWN))
		return STEP_NEXT;
	answer_before_deadline(vc);
	return then(op_park(op), STEP_AGAIN);
}

static int note_bare_target(struct op *op)
{
	const struct volume_path *target = op->caller.vpath;

	((struct volume_call *)op)->was_bare =
		!vpath_is_known(target) && vpath_view(target)->count == 0;
	return STEP_NEXT;
}

static int await_ownership(struct op *op)
{
	struct volume_call *vc = (struct volume_call *)op;

	if (op->caller.vpath->record.ownership == OWNERSHIP_SETTLED)
		return STEP_NEXT;
	/* That walk has begun during the plugin's call. undo_publish() takes the mount off. */
	if (vc->new_target && map_must_wait(vc))
		return err_set(&op->err, ERR_PENDING, 0,
			       "the ownership of another target is still being applied; try again");
	answer_before_deadline(vc);
	return walk_await(op, op->caller.vpath);
}

/* A repeated publish whose walk is under way has only that to wait for. */
static int join_walk(struct op *op)
{
	const struct volume_path *target = op->caller.vpath;
	const struct traits *asked = &op->caller.request->traits;

	if (target->state.phase != PHASE_UP || !walk_is_on(op->volume, target->path) ||
	    target->record.traits.read_only != asked->read_only || asked->block)
		return STEP_NEXT;
	return then(await_ownership(op), STEP_DONE);
}

static int drive_to_published(struct op *op)
{
	struct volume_call *vc = (struct volume_call *)op;
	struct volume_path *target = op->caller.vpath;

	vc->new_target = !target->state.established;
	quirks_keep_staged(op, vc->staging);
	if ((vc->staging || !target->state.established) &&
	    vpath_set_staging(target, vc->staging_path) < 0)
		return err_nomem(&op->err);
	return drive_to(op, vc->staging, target, PUBLISHED);
}

static int undo_publish(struct op *op)
{
	struct volume_call *vc = (struct volume_call *)op;

	/* Its caller may unpublish it, which some plugins refuse for a path that is not mounted. */
	if (vc->was_bare && !op->caller.delivered && !op->caller.request->traits.ephemeral)
		node_note_taken_down(op->node, op->caller.vpath);
	if (!vc->new_target)
		return -1;
	vc->new_target = false;
	return map_undo_publish(
		op, volume_find_path(&op->node->volumes, op->volume, VPATH_TARGET, vc->path));
}

static int drive_path_down(struct op *op)
{
	return drive_down(op, op->caller.vpath);
}

static int send_as_it_is(struct op *op)
{
	const struct request *request = op->caller.request;

	if (request)
		wire_append(&op->call.message, request->message.data, request->message.size);
	return call_plugin(op, ((struct volume_call *)op)->route->kind->method, op->caller.metadata,
			   NULL);
}

static int relay_answer(struct op *op)
{
	int result = reply_check(op);

	reply_keep_for_caller(op, true);
	return result;
}

const struct sequence stage_call = {
	.steps = {
		claim_path,
		check_path_is_beneath_root,
		quirks_skip_repeat,
		drive_to_staged, /* volume/setup.c */
	},
};

const struct sequence publish_call = {
	.steps = {
		await_other_walk,
		claim_path,
		check_path_is_beneath_root,
		note_bare_target,
		quirks_skip_repeat,
		map_skip_repeat,
		join_walk,
		claim_staging,
		check_staging,
		drive_to_published, /* volume/setup.c, then volume/after_publish.c */
		await_ownership,
	},
	.on_failure = undo_publish,
};

const struct sequence unpublish_call = {
	.steps = {
		claim_path,
		scratch_adopt,
		quirks_adopt_staging,
		quirks_plan_unstage,
		drive_path_down, /* volume/teardown.c */
		quirks_unstage,
	},
};

const struct sequence unstage_call = { .steps = { claim_path, drive_path_down } };

const struct sequence passing_call = { .steps = { send_as_it_is, relay_answer } };
