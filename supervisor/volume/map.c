#include "supervisor/volume/map.h"

#include <sys/mount.h>

#include "nsutil/log.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/check.h"
#include "supervisor/volume/compose.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/request/ownership.h"
#include "supervisor/volume/secrets/digests.h"
#include "supervisor/volume/steps.h"

struct mapping {
	struct volume_path *target;
	bool *must_walk;
	bool fresh, alone, is_down;
	struct err why;
};

/* A mount that has vanished counts too, since its workloads may still have it. So does one that was
 * adopted with a map, unless the plugin maps all its mounts. */
static const struct volume_path *find_live_map(const struct volume_path *target)
{
	const struct volume_path *other;

	TAILQ_FOREACH(other, &target->volume->paths, entry)
		if (other != target && other->kind == VPATH_TARGET &&
		    other->state.phase != PHASE_DOWN &&
		    (!own_map_is_empty(&other->record.map) ||
		     (other->record.idmapped && !target->record.idmapped)))
			return other;
	return NULL;
}

bool map_comes_first(const struct volume_path *target)
{
	return target->record.ownership_spec.method != OWN_METHOD_WALK || find_live_map(target);
}

void map_forget_others(const struct volume_path *target)
{
	struct volume_path *other;

	TAILQ_FOREACH(other, &target->volume->paths, entry)
		if (!own_map_is_empty(&other->record.map)) {
			other->record.map = (struct own_map){ 0 };
			other->record.ownership = OWNERSHIP_PENDING;
		}
}

static int not_yet(struct op *op, const struct err *why)
{
	op->err = *why;
	op->err.kind = ERR_PENDING;
	return err_wrap(&op->err, "ownership is not applied");
}

static int take_down(struct op *op)
{
	return drive_down(op, ((struct mapping *)op_state(op))->target);
}

static int tell_why(struct op *op)
{
	op->err = ((struct mapping *)op_state(op))->why;
	return -1;
}

static int note_down(struct op *op)
{
	((struct mapping *)op_state(op))->is_down = true;
	return -1;
}

/* A final code would tell kubelet that nothing is mounted. */
static int end_refusal(struct op *op)
{
	struct mapping *s = op_state(op);

	if (!s->is_down) {
		err_append(&s->why, "%s", op->err.msg);
		s->why.kind = ERR_PENDING;
	}
	return tell_why(op);
}

/* Nomad takes a mount that a failed publish has left for a success, so the plugin takes it off.
 * That would delete an inline volume, which only kubelet has. */
static int take_back(struct op *op, struct mapping *s)
{
	static const struct sequence refusal = { .steps = { take_down, note_down },
						 .on_failure = end_refusal };

	if (s->target->record.traits.ephemeral || !node_has_plugin(op->node)) {
		op->err = s->why;
		op->err.kind = ERR_PENDING;
		return -1;
	}
	return op_run(op, &refusal, *s);
}

static int refuse(struct op *op, struct mapping *s)
{
	err_prepend(&s->why, "its ownership cannot be mapped");
	return take_back(op, s);
}

int map_undo_publish(struct op *op, struct volume_path *target)
{
	if (!target || target->record.ownership_spec.method == OWN_METHOD_WALK ||
	    target->record.ownership != OWNERSHIP_PENDING || !target->state.wanted ||
	    target->state.phase == PHASE_DOWN || op->caller.relay || op->unsettled ||
	    op->err.kind == ERR_PLUGIN_DOWN)
		return -1;
	return take_back(op, &(struct mapping){ target, .why = op->err });
}

/* Without its spec, the target passes for nobody's peer. */
static int leave_alone(struct volume_path *target)
{
	target->record.ownership = OWNERSHIP_SETTLED;
	target->record.ownership_spec = (struct ownership_spec){ 0 };
	return STEP_DONE;
}

/* With the reason in s->why. `mappable` if only the tree stands in the way. */
static int do_without_map(struct op *op, struct mapping *s, bool mappable)
{
	struct volume_path *target = s->target;
	struct ownership_spec *spec = &target->record.ownership_spec;
	const struct volume_path *mapped = find_live_map(target);
	bool reader = target->record.traits.read_only;

	if (spec->group_only_by_map && !reader)
		err_append(&s->why, OWNERSHIP_SHARED_TREE);
	else if (mapped && !reader)
		err_append(&s->why, "it is not walked while it is mapped at '%s'", mapped->path);
	if (spec->method == OWN_METHOD_MAP && (!mappable || mapped || spec->group_only_by_map))
		return refuse(op, s);

	if (spec->group_only_by_map && !reader) {
		log_info("volume '%s': the group is not applied at '%s': %s",
			 volume_label(op->volume), target->path, s->why.msg);
		spec->has_group = spec->group_only_by_map = false;
		return ownership_spec_is_empty(spec) ? leave_alone(target) : STEP_DONE;
	}
	if (reader || mapped) {
		if (!reader && op->node->settings->ownership_errors == OWNERSHIP_ERRORS_FAIL)
			return not_yet(op, &s->why);
		check_warn(target, WARNING_OWNERSHIP, "ownership is not applied: %s", s->why.msg);
		return leave_alone(target);
	}
	log_info("volume '%s': ownership is walked and not mapped at '%s': %s",
		 volume_label(op->volume), target->path, s->why.msg);
	*s->must_walk = true;
	return STEP_DONE;
}

static int take_failure(struct op *op, struct mapping *s)
{
	s->why = op->result->err;
	if (s->why.kind != ERR_STATE || err_is_temporary(&s->why))
		return not_yet(op, &s->why);
	s->target->record.map = (struct own_map){ 0 };
	return do_without_map(op, s, false);
}

static int examine_tree(struct op *op)
{
	const struct volume_path *target = ((struct mapping *)op_state(op))->target;
	struct job job = { .kind = JOB_PLAN_MAP,
			   .plan_map = { target->record.ownership_spec,
					 target->record.traits.read_only } };

	if (!own_map_is_empty(&target->record.map))
		return STEP_NEXT;
	return op_job(op, &job, target->path, "");
}

/* A power cut ends the mount too, so the record needs no sync. */
static int record_map(struct op *op, struct mapping *s)
{
	return checkpoint_save_path(&op->node->volumes, s->target, STORE_LAZY, &op->err);
}

static int choose(struct op *op)
{
	struct mapping *s = op_state(op);
	struct path_record *record = &s->target->record;

	if (!op->result)
		return record_map(op, s);
	if (op->result->status != JOB_DONE)
		return take_failure(op, s);

	const struct own_map_plan *plan = &op->result->map_plan;
	if (record->ownership_spec.method == OWN_METHOD_WALK && !own_map_is_empty(&plan->map))
		err_fill(&s->why, ERR_STATE, 0, "its root has other ids");
	else if (record->ownership == OWNERSHIP_STARTED && !record->traits.read_only &&
		 !find_live_map(s->target))
		err_fill(&s->why, ERR_STATE, 0, "an earlier walk is unfinished");
	else if (!plan->fits)
		s->why = plan->why;
	if (*s->why.msg)
		return do_without_map(op, s, true);
	record->map = plan->map;
	return own_map_is_empty(&record->map) ? STEP_NEXT : record_map(op, s);
}

static int replace_mount(struct op *op)
{
	struct mapping *s = op_state(op);
	struct job job = { .kind = JOB_MAP, .alone = s->alone, .map = s->target->record.map };

	if (own_map_is_empty(&job.map))
		return STEP_NEXT;
	invalidate_observation(s->target);
	return op_job(op, &job, s->target->path, "");
}

static void log_swap(const struct volume_path *target, const char *what, struct id_swap swap)
{
	if (swap.on_disk != swap.shown)
		log_info("volume '%s': %s %u is mapped to %u at '%s'", volume_label(target->volume),
			 what, swap.on_disk, swap.shown, target->path);
}

static int settle(struct op *op)
{
	struct mapping *s = op_state(op);
	struct volume_path *target = s->target;

	if (op->result && op->result->status != JOB_DONE)
		return take_failure(op, s);
	if (!op->result)
		log_info("volume '%s': ownership needs no map at '%s': the root already matches",
			 volume_label(op->volume), target->path);
	log_swap(target, "user", target->record.map.owner);
	log_swap(target, "group", target->record.map.group);
	vpath_set_warning(target, WARNING_OWNERSHIP, NULL);
	target->record.ownership = OWNERSHIP_SETTLED;
	return STEP_DONE;
}

int map_ownership(struct op *op, struct volume_path *target, bool *must_walk)
{
	static const struct sequence mapping = {
		.steps = { examine_tree, choose, replace_mount, settle },
	};

	return op_run(op, &mapping, (struct mapping){ target, .must_walk = must_walk });
}

/* Whether its lowest mount has a map, and need pass nothing on to its workloads. A heal of FUSE or
 * of a share reaches them by a mount on top. A brokered plugin mounts in a namespace of its own,
 * whose layers nssup could then no longer take off. */
static bool may_stop_propagation(const struct op *op, const struct volume_path *target)
{
	const struct mount_stack *stack = mount_view_find(vpath_view(target), "");

	return !op->node->brokered && stack && vpath_is_mapped(target) &&
	       (stack->bottom.attributes & MOUNT_ATTR_IDMAP) &&
	       (!target->record.isolated ||
		(mount_layer_is_local(&stack->bottom) && !mount_layer_is_fuse(&stack->bottom)));
}

static int stop_propagation(struct op *op)
{
	const struct volume_path *target = ((struct mapping *)op_state(op))->target;

	return op_job(op, &(struct job){ .kind = JOB_STOP_PROPAGATION }, target->path, "");
}

int map_before_repeat(struct op *op, struct volume_path *target)
{
	static const struct sequence stopping = { .steps = { stop_propagation, unmount_check } };

	return may_stop_propagation(op, target)
		       ? op_run(op, &stopping, (struct mapping){ .target = target })
		       : STEP_NEXT;
}

static int unmount_after_failure(struct op *op)
{
	struct mapping *s = op_state(op);

	if (op->result->status == JOB_DONE)
		return then(inspect(op, s->target, INSPECT_MOUNTS), STEP_DONE);
	s->why = op->result->err;
	s->why.kind = ERR_PENDING;
	err_prepend(&s->why, "its mount at '%s' cannot be ID-mapped again", s->target->path);
	if (!s->fresh)
		return STEP_NEXT;
	return op_job(op, &(struct job){ .kind = JOB_UNMOUNT }, s->target->path, "");
}

int map_restore(struct op *op, struct volume_path *target, bool fresh)
{
	static const struct sequence restoring = {
		.steps = { replace_mount, unmount_after_failure, tell_why },
	};

	if (!vpath_has_lost_map(target, vpath_view(target)))
		return STEP_NEXT;
	/* It was adopted, so its map is not known, and is chosen anew. */
	if (own_map_is_empty(&target->record.map)) {
		target->record.ownership = OWNERSHIP_PENDING;
		target->record.idmapped = false;
		return STEP_NEXT;
	}
	/* What lies on a mount that does not propagate would never reach the host. */
	return op_run(op, &restoring,
		      (struct mapping){ target, .fresh = fresh,
					.alone = may_stop_propagation(op, target) });
}

/* New secrets and tokens serve a daemon, or fill a target that has no staging mount behind it. */
static bool plugin_may_need_repeat(const struct op *op, const struct volume_path *target)
{
	const struct traits *traits = &op->caller.request->traits;
	const struct volume_path *staging = vpath_staging(&op->node->volumes, target);
	const struct mount_layer *top = &vpath_view(target)->stacks[0].top;
	bool is_bind = staging && vpath_shows(staging, top->device, top->root_hash);

	return traits->ephemeral || (traits->had_secrets && (!is_bind || mount_layer_is_fuse(top)));
}

/* Some plugins bind again at every publish. Until it had been unstacked, that mount would show
 * without the map wherever map_before_repeat() cannot keep it out. */
int map_skip_repeat(struct op *op)
{
	struct volume_path *target = op->caller.vpath;

	if (!vpath_is_mapped(target) || !vpath_is_settled(target, vpath_view(target)) ||
	    vpath_health(target, vpath_view(target)) != MOUNT_OK ||
	    plugin_may_need_repeat(op, target) || !is_recorded_request(op, target))
		return STEP_NEXT;
	op->caller.delivered = true;
	if (compose_setup(op, target) < 0 || remember_request(op, target) < 0)
		return -1;
	return digests_await(op, &target->record.secrets);
}
