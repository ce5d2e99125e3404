#include "supervisor/volume/inspect.h"

#include "supervisor/volume/keeper.h"

struct inspection {
	struct volume_path *vpath;
	enum inspect_depth depth;
	bool many;
	const struct volume_path *staging;
	dev_t hung_device; /* so that many targets do not each take their second */
};

bool is_inspected(const struct volume_path *vpath, enum inspect_depth depth)
{
	const struct observation *seen = vpath->work.seen;

	if (!seen)
		return false;
	/* A probe holds the mount, and could make the plugin's unmount fail. */
	if (depth == INSPECT_MOUNTS || vpath->work.calling || seen->probed >= seen->view.count)
		return true;
	if (depth == INSPECT_PROBE_SUSPECTS && vpath->observed.probe_result != MOUNT_OK)
		return false;
	return depth != INSPECT_PROBE_ALL && !view_has_fuse(&seen->view);
}

static int start_job(struct op *op)
{
	struct inspection *s = op_state(op);

	while (s->vpath && (is_inspected(s->vpath, s->depth) ||
			    (s->staging && !vpath_is_target_of(s->vpath, s->staging))))
		s->vpath = s->many ? TAILQ_NEXT(s->vpath, entry) : NULL;
	if (!s->vpath)
		return STEP_DONE;

	const struct observation *seen = s->vpath->work.seen;
	if (!seen)
		return op_job(op, &(struct job){ .kind = JOB_INSPECT }, s->vpath->path, "");

	const struct mount_stack *stack = &seen->view.stacks[seen->probed];
	if (stack->top.device == s->hung_device) {
		health_note_probe(s->vpath, &(struct job_result){ .status = JOB_HUNG });
		return STEP_AGAIN;
	}

	struct job probe = { .kind = JOB_PROBE, .probes_fuse = mount_layer_is_fuse(&stack->top) };
	if (s->vpath->record.keeper.id)
		return keeper_job(op, &probe, s->vpath, stack->below);
	return op_job(op, &probe, s->vpath->path, stack->below);
}

static int take_view(struct op *op, struct volume_path *vpath, const struct observation *seen)
{
	vpath->work.seen = malloc(sizeof *seen);
	if (!vpath->work.seen)
		return err_nomem(&op->err);
	*vpath->work.seen = *seen;
	health_note_view(vpath, &seen->view);
	return 0;
}

/* For a path that no worker could reach. */
struct table_lookup {
	struct op *op;
	struct volume_path *vpath;
	struct table_request request;
	struct err why;
	int result;
};

static void on_table(void *arg, const struct mount_table *table, const struct err *e)
{
	struct table_lookup *s = arg;
	struct observation seen = { .from_table = true, .why = s->why };

	if (table) {
		mount_table_view(table, s->vpath->path, &seen.view);
		s->result = take_view(s->op, s->vpath, &seen);
	} else {
		s->op->err = *e;
		s->result = -1;
	}
	op_resume(s->op);
}

static int ask_for_table(struct op *op)
{
	struct table_lookup *s = op_state(op);

	table_reader_ask(op->node->reader, &s->request, on_table, s);
	return op_suspend(op);
}

static int check_lookup(struct op *op)
{
	return then(((struct table_lookup *)op_state(op))->result, STEP_DONE);
}

static const struct sequence table_lookup = { .steps = { ask_for_table, check_lookup } };

static int take_inspection(struct op *op, struct volume_path *vpath)
{
	if (op->result->status != JOB_DONE)
		return op_run(op, &table_lookup,
			      (struct table_lookup){ op, vpath, .why = op->result->err });
	if (!op->only_inspects)
		table_reader_note_view(op->node->reader, vpath->path, &op->result->view);
	return take_view(op, vpath, &(struct observation){ .view = op->result->view });
}

static int take_result(struct op *op)
{
	struct inspection *s = op_state(op);

	if (!s->vpath->work.seen)
		return then(take_inspection(op, s->vpath), STEP_RESTART);
	if (op->result->status == JOB_HUNG)
		s->hung_device =
			vpath_view(s->vpath)->stacks[s->vpath->work.seen->probed].top.device;
	if (s->vpath->record.keeper.id)
		keeper_take_report(op, s->vpath);
	health_note_probe(s->vpath, op->result);
	/* The keeper could only invalidate them, which unmounts what workloads have mounted there.
	 */
	if (s->vpath->record.keeper.id && op->result->status == JOB_DONE &&
	    op->result->keeper.crowded && op->result->keeper.on_top)
		return then(op_job(op, &(struct job){ .kind = JOB_SHRINK }, s->vpath->path, ""),
			    STEP_RESTART);
	return STEP_RESTART;
}

static const struct sequence inspection = { .steps = { start_job, take_result } };

int inspect(struct op *op, struct volume_path *vpath, enum inspect_depth depth)
{
	return op_run(op, &inspection, (struct inspection){ .vpath = vpath, .depth = depth });
}

int inspect_many(struct op *op, const struct volume_path *staging, enum inspect_depth depth)
{
	return op_run(op, &inspection,
		      (struct inspection){ TAILQ_FIRST(&op->volume->paths), depth, true,
					   .staging = staging });
}

int inspect_require_working(struct op *op, const struct volume_path *vpath)
{
	struct diagnosis found = health_as_inspected(vpath);

	if (found.health == HEALTH_OK)
		return 0;
	return err_set(&op->err, ERR_PENDING, 0, "the mount at '%s' %s; %s", vpath->path,
		       found.description, found.remedy);
}

static int probe_path(struct op *op)
{
	return inspect(op, ((struct inspection *)op_state(op))->vpath, INSPECT_PROBE_ALL);
}

/* A new FUSE mount is not probed by the call that makes it. */
static int forget_if_unknown(struct op *op)
{
	struct inspection *s = op_state(op);

	if (health_as_inspected(s->vpath).health == HEALTH_UNKNOWN)
		invalidate_observation(s->vpath);
	return STEP_NEXT;
}

static int require_working(struct op *op)
{
	return inspect_require_working(op, ((struct inspection *)op_state(op))->vpath);
}

int probe_and_require_working(struct op *op, struct volume_path *vpath)
{
	static const struct sequence probing = {
		.steps = { probe_path, forget_if_unknown, probe_path, require_working },
	};

	if (is_inspected(vpath, INSPECT_PROBE_ALL) &&
	    health_as_inspected(vpath).health == HEALTH_OK)
		return STEP_NEXT;
	return then(op_run(op, &probing, (struct inspection){ .vpath = vpath }), STEP_AGAIN);
}

void invalidate_observation(struct volume_path *vpath)
{
	free(vpath->work.seen);
	vpath->work.seen = NULL;
}

void invalidate_observations(struct volume *volume)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry)
		invalidate_observation(vpath);
}

struct volume_path *first_live_target(const struct volume_path *staging)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &staging->volume->paths, entry)
		if (vpath->kind == VPATH_TARGET && vpath_is_target_of(vpath, staging) &&
		    vpath_is_known(vpath) && vpath->work.seen &&
		    vpath_is_live(vpath, vpath_view(vpath)))
			return vpath;
	return NULL;
}
