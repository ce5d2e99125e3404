#include "nsutil/log.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/call.h"
#include "supervisor/volume/check.h"
#include "supervisor/volume/compose.h"
#include "supervisor/volume/dirs.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/map.h"
#include "supervisor/volume/record.h"
#include "supervisor/volume/secrets/digests.h"
#include "supervisor/volume/steps.h"

/* So that a daemon that keeps dying cannot make a teardown endless. */
enum {
	REPUBLISHES_MAX = 1000
};

struct setup {
	const struct drive *drive;
	struct volume_path *vpath;
	bool requested; /* the request is the caller's own */

	/* The path as it was before the call. */
	enum phase phase_before;
	enum mount_health health_before;
	struct observation before;

	size_t request_size; /* without a flag of nssup's own, which is not recorded */
	unsigned next_stack; /* to be checked for extra layers */
};

static int check_path(struct op *op)
{
	struct setup *s = op_state(op);
	const struct volume_path *vpath = s->vpath;

	if (s->before.from_table && s->before.view.count == 0) {
		op->err = s->before.why;
		return -1;
	}
	if (s->before.view.kind == PATH_SYMLINK &&
	    !symlink_may_be_plugins(op->node, vpath, &s->before.view))
		return err_set(&op->err, ERR_INVALID, 0, "'%s' is a symbolic link", vpath->path);
	if (s->drive->only && vpath != s->drive->only)
		return err_set(&op->err, ERR_STATE, 0, "its mount at '%s' has gone meanwhile",
			       vpath->path);
	return STEP_NEXT;
}

static int protect_map(struct op *op)
{
	return map_before_repeat(op, ((struct setup *)op_state(op))->vpath);
}

static int compose_request(struct op *op)
{
	struct setup *s = op_state(op);

	return compose_setup(op, s->vpath);
}

/* A target that is already there has had its one chance of a walk: a workload may be using it. */
static int plan_ownership(struct op *op)
{
	struct setup *s = op_state(op);
	const struct request *request = op->caller.request;
	struct path_record *record = &s->vpath->record;

	if (!s->requested || s->vpath->kind == VPATH_STAGING)
		return STEP_NEXT;

	bool asked = !ownership_spec_is_empty(&request->spec);
	if (vpath_is_live(s->vpath, &s->before.view) || s->vpath->state.daemon_died) {
		if (asked && record->ownership == OWNERSHIP_SETTLED)
			log_info("volume '%s': ownership is not applied at '%s': it is already "
				 "published",
				 volume_label(op->volume), s->vpath->path);
		/* A repair of a mount that is adopted with a map must not leave it with none. */
		if (s->phase_before == PHASE_DOWN && view_is_idmapped(&s->before.view) &&
		    request->spec.method != OWN_METHOD_WALK && asked)
			record->ownership_spec = request->spec;
		return STEP_NEXT;
	}
	/* Workloads may still have a mount that has vanished, so its map stays. */
	if (s->phase_before == PHASE_DOWN ||
	    record->traits.read_only != request->traits.read_only ||
	    !ownership_spec_equal(&record->ownership_spec, &request->spec))
		record->map = (struct own_map){ 0 };
	record->ownership_spec = request->spec;
	if (!asked)
		record->ownership = OWNERSHIP_SETTLED;
	else if (record->ownership == OWNERSHIP_SETTLED)
		record->ownership = OWNERSHIP_PENDING;
	if (request->withheld)
		log_info("volume '%s': %s not applied at '%s': %s", volume_label(op->volume),
			 asked ? "the group is" : "ownership is", s->vpath->path,
			 request->withheld);
	return STEP_NEXT;
}

/* Whether nssup itself is about to have a lost mount published anew (see teardown.c). */
static bool is_republish(const struct op *op, const struct setup *s)
{
	return s->vpath->kind != VPATH_STAGING && s->vpath->state.established &&
	       s->before.view.count == 0 && s->phase_before != PHASE_SETUP &&
	       !(s->requested && op->caller.metadata);
}

static int record_intent(struct op *op)
{
	struct setup *s = op_state(op);
	struct volume_path *vpath = s->vpath;

	/* A repeat of what holds changes no state, whatever comes of it. */
	if (s->phase_before == PHASE_UP && s->health_before != MOUNT_MISSING &&
	    s->before.view.kind != PATH_ABSENT)
		return STEP_NEXT;
	if (s->requested && !vpath->state.established && remember_request(op, vpath) < 0)
		return -1;
	if (s->before.view.count == 0)
		vpath->record.isolated = false;
	if (dirs_plan(op, vpath, &s->before) < 0)
		return -1;
	if (is_republish(op, s) && vpath->record.republishes < REPUBLISHES_MAX)
		vpath->record.republishes++;
	return record_setup_begun(op, vpath,
				  s->before.view.count > 0 ? EVENT_SETUP_BEGUN_ON_MOUNT
							   : EVENT_SETUP_BEGUN);
}

static int make_directories(struct op *op)
{
	struct setup *s = op_state(op);

	invalidate_observation(s->vpath);
	return dirs_make(op, s->vpath, &s->before);
}

static int send_request(struct op *op)
{
	struct setup *s = op_state(op);

	if (op_check_job(op) < 0)
		return -1;
	node_forget_taken_down(op->node, s->vpath);
	s->request_size = op->call.message.size;
	if (s->before.view.count == 0 || s->health_before != MOUNT_OK)
		compose_add_unshared_flag(op, s->vpath);
	return call_plugin(op, request_layouts[vpath_level(s->vpath)].setup_method,
			   s->requested ? op->caller.metadata : NULL, s->vpath);
}

/* Whether the call has put layers on a stack that served well enough. */
static bool find_excess(const struct setup *s, const struct mount_stack *stack, struct job *job)
{
	const struct mount_stack *before = mount_view_find(&s->before.view, stack->below);
	bool was_healthy = s->phase_before == PHASE_UP && s->health_before == MOUNT_OK;

	if (before && stack->layers > before->layers && was_healthy)
		*job = (struct job){ .kind = JOB_UNSTACK_TO, .keep = before->layers };
	else if (stack->copies > 0 && vpath_has_copies(s->vpath, vpath_view(s->vpath)))
		*job = (struct job){ .kind = JOB_UNSTACK_COPIES };
	else
		return false;
	return true;
}

static int inspect_and_unstack(struct op *op)
{
	struct setup *s = op_state(op);
	struct volume_path *vpath = s->vpath;
	struct job job;

	if (op_check_job(op) < 0)
		log_warn("volume '%s': %s", volume_label(op->volume), op->err.msg);
	if (!is_inspected(vpath, INSPECT_MOUNTS))
		return then(inspect(op, vpath, INSPECT_MOUNTS), STEP_AGAIN);
	while (s->next_stack < vpath_view(vpath)->count && op->call.reply->from_peer)
		if (find_excess(s, &vpath_view(vpath)->stacks[s->next_stack++], &job)) {
			log_warn("volume '%s': the plugin stacked mounts at '%s'; unstacking them",
				 volume_label(op->volume), vpath->path);
			return then(unmount_stack(op, vpath, &job, s->next_stack - 1), STEP_AGAIN);
		}
	return STEP_NEXT;
}

static void record_refusal(struct op *op, const struct setup *s)
{
	struct volume_path *vpath = s->vpath;
	const struct grpc_reply *reply = op->call.reply;
	bool did_nothing = s->phase_before == PHASE_DOWN && reply_is_rejection(reply) &&
			   vpath_view(vpath)->count == 0;

	/* The cancellation need not have stopped the plugin. */
	if (reply->code == GRPC_DEADLINE_EXCEEDED ||
	    (reply->code == GRPC_CANCELLED && !reply->from_peer))
		vpath->observed.overdue = op->unsettled = true;
	if (vpath->state.established)
		return;
	if (op->caller.adopted_staging && s->drive->staging && op->parks == 0)
		state_change(&s->drive->staging->state, EVENT_DOWN);
	if (vpath->state.inherited || did_nothing)
		state_change(&vpath->state, EVENT_DOWN);
	else if (!reply_is_uncertain(reply))
		state_change(&vpath->state, EVENT_UNWANTED);
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
}

static int check_reply(struct op *op)
{
	struct setup *s = op_state(op);
	int result = reply_check(op);

	if (result < 0)
		record_refusal(op, s);
	if (s->requested)
		reply_keep_for_caller(op, true);
	return result;
}

/* A new mount may have the old one's device number. */
static bool has_replaced_top(const struct mount_stack *before, const struct mount_stack *now)
{
	return now->bottom.device != before->bottom.device ||
	       (before->top.read_only && !now->top.read_only);
}

/* Whether this call has made the mount, or an earlier one that no caller has heard succeed. */
static bool is_fresh(const struct setup *s)
{
	const struct mount_view *before = &s->before.view, *now = vpath_view(s->vpath);

	return before->count == 0 ||
	       (s->phase_before == PHASE_SETUP && !s->vpath->state.inherited &&
		!s->vpath->record.isolated) ||
	       (now->count > 0 && has_replaced_top(before->stacks, now->stacks));
}

/* A symlink or a copy that was there before the call may have a workload. It cannot be mapped, and
 * a refusal would unpublish it. */
static int spare_adopted_target(struct op *op)
{
	struct setup *s = op_state(op);
	struct path_record *record = &s->vpath->record;
	enum path_kind kind = s->before.view.kind;

	if (record->ownership_spec.method != OWN_METHOD_MAP || s->phase_before != PHASE_DOWN ||
	    record->ownership == OWNERSHIP_SETTLED || vpath_view(s->vpath)->count > 0 ||
	    (kind != PATH_SYMLINK && kind != PATH_DIR))
		return STEP_NEXT;
	check_warn(s->vpath, WARNING_OWNERSHIP,
		   "ownership is not applied: it was published already, and is no mount point");
	record->ownership = OWNERSHIP_SETTLED;
	return STEP_NEXT;
}

static int prepare_mount(struct op *op)
{
	struct setup *s = op_state(op);
	struct traits traits = s->requested ? op->caller.request->traits : s->vpath->record.traits;

	return after_publish(op, s->vpath, traits, is_fresh(s));
}

/* Some FUSE mounts get their daemon only after the publish has been answered, so a new one is not
 * probed. */
static int probe_mount(struct op *op)
{
	struct setup *s = op_state(op);
	struct volume_path *vpath = s->vpath;
	bool was_faulty = s->before.view.count > 0 && s->health_before != MOUNT_OK;

	if (view_has_fuse(vpath_view(vpath)) && !was_faulty) {
		health_note_bind(vpath, vpath == s->drive->staging ? NULL : s->drive->staging);
		return STEP_NEXT;
	}
	return inspect(op, vpath, INSPECT_PROBE_ALL);
}

/* A mount that is dead is the machine's to replace, once it is recorded. One that hangs may only be
 * slow, and one that is failing is refused only to a new workload. */
static int check_alive(struct op *op)
{
	const struct volume_path *vpath = ((struct setup *)op_state(op))->vpath;
	enum mount_health health = vpath_health(vpath, vpath_view(vpath));

	if (health != MOUNT_BROKEN && (health != MOUNT_FAILING || vpath->state.established))
		return STEP_NEXT;
	inspect_require_working(op, vpath);
	err_prepend(&op->err, "the plugin answered OK");
	return op_guard_waived(op) ? STEP_NEXT : -1;
}

/* Plugins have answered OK and left a workload on the node's own disk. */
static int check_mounted(struct op *op, const struct setup *s)
{
	const struct volume_path *vpath = s->vpath, *staging = s->drive->staging;
	const struct mount_view *view = vpath_view(vpath);
	bool bare = view->kind == PATH_ABSENT || view->kind == PATH_EMPTY_DIR;
	bool expected = vpath->record.mount_count > 0 ||
			(bare && staging && staging->record.mount_count > 0);

	if (view->kind == PATH_ABSENT && !expected)
		log_warn("volume '%s': the plugin answered OK, but '%s' does not exist",
			 volume_label(op->volume), vpath->path);
	if (view->count > 0 || !expected)
		return 0;
	err_fill(&op->err, ERR_PENDING, 0, "the plugin answered OK, but nothing is mounted at '%s'",
		 vpath->path);
	return op_guard_waived(op) ? 0 : -1;
}

/* A plugin that mounts two layers in one call also takes both off in one. */
static unsigned layers_added(const struct mount_view *before, const struct mount_view *after)
{
	const struct mount_stack *old =
		after->count ? mount_view_find(before, after->stacks[0].below) : NULL;

	return after->count && !old ? after->stacks[0].layers : 1;
}

static int keep_request(struct op *op)
{
	struct setup *s = op_state(op);
	struct volume_path *vpath = s->vpath;

	/* A heal must bring back what the workloads have, and not what a later call has named. */
	if (vpath->state.established && !is_fresh(s) && check_context_has_changed(op, vpath))
		return STEP_NEXT;
	op->call.message.size = s->request_size;
	return remember_request(op, vpath) < 0 ? -1 : digests_await(op, &vpath->record.secrets);
}

static int record_result(struct op *op)
{
	struct setup *s = op_state(op);
	struct volume_path *vpath = s->vpath, *target = s->drive->target;

	/* A repeated NodeStageVolume may have remounted the target too. */
	if (target && target != vpath && s->phase_before != PHASE_DOWN)
		invalidate_observation(target);
	if (check_mounted(op, s) < 0)
		return -1;

	int changed = vpath_record_mounts(vpath, vpath_view(vpath), &op->err);
	if (changed < 0)
		return -1;
	if (vpath->state.phase != PHASE_UP) {
		log_info("volume '%s': %s at '%s'", volume_label(op->volume),
			 vpath->kind == VPATH_STAGING ? "staged" : "published", vpath->path);
		op->recovered = op->recovered || vpath->state.established;
		vpath->record.height = vpath->record.keeper.id
					       ? 1
					       : layers_added(&s->before.view, vpath_view(vpath));
		changed = 1;
	}
	changed = changed || !vpath->state.wanted;
	vpath->observed.overdue = false;
	vpath->observed.by_table = MOUNT_OK;
	return record_setup_done(op, vpath, changed);
}

/* NodeStageVolume and NodePublishVolume alike. */
static const struct sequence setup = {
	.steps = {
		check_path,
		protect_map,
		compose_request,
		plan_ownership,
		record_intent, /* before the plugin hears of it */
		make_directories,
		send_request,
		inspect_and_unstack,
		check_reply,
		spare_adopted_target,
		prepare_mount,
		probe_mount,
		check_alive,
		keep_request,
		record_result, /* before the caller hears of it */
	},
};

int set_up(struct op *op, const struct drive *drive, struct volume_path *vpath)
{
	struct setup state = {
		.drive = drive,
		.vpath = vpath,
		.requested = is_requested(op, vpath, true),
		.phase_before = vpath->state.phase,
		.health_before = vpath_health(vpath, vpath_view(vpath)),
		.before = *vpath->work.seen,
	};

	return op_run(op, &setup, state);
}
