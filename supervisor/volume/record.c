#include "supervisor/volume/record.h"

#include "supervisor/state/checkpoint/checkpoint.h"

unsigned record_flags(const struct volume_path *vpath)
{
	bool heals = vpath->kind == VPATH_SCRATCH ||
		     (vpath->state.established && !vpath->observed.unconfirmed);

	return heals ? STORE_TEARDOWN : STORE_NEW_WORK;
}

struct saving {
	struct volume_path *vpath;
};

static int save(struct op *op)
{
	struct saving *s = op_state(op);
	struct volume_table *volumes = &op->node->volumes;
	unsigned flags = record_flags(s->vpath);

	/* A request may have brought other paths with it. */
	if (op->caller.request || op->volume->managed)
		return checkpoint_save_volume(volumes, op->volume, flags, &op->err);
	return checkpoint_save_path(volumes, s->vpath, flags, &op->err);
}

static int take_intent_back(struct op *op)
{
	struct saving *s = op_state(op);

	state_change(&s->vpath->state, EVENT_SETUP_UNRECORDED);
	return -1;
}

int record_setup_begun(struct op *op, struct volume_path *vpath, enum state_event begun)
{
	static const struct sequence intent = { .steps = { save }, .on_failure = take_intent_back };

	if (op_run(op, &intent, (struct saving){ vpath }) < 0)
		return -1;
	state_change(&vpath->state, begun);
	return STEP_NEXT;
}

static int confirm(struct op *op)
{
	struct saving *s = op_state(op);

	s->vpath->observed.unconfirmed = false;
	return STEP_NEXT;
}

int record_setup_done(struct op *op, struct volume_path *vpath, bool changed)
{
	static const struct sequence result = { .steps = { save, confirm } };

	vpath->observed.unconfirmed = record_flags(vpath) == STORE_NEW_WORK;
	state_change(&vpath->state, EVENT_UP);
	if (!changed && !op->volume->unsaved && !vpath->observed.unconfirmed)
		return STEP_NEXT;
	return op_run(op, &result, (struct saving){ vpath });
}

int record_check(struct op *op)
{
	if (!op->unrecorded)
		return STEP_NEXT;
	op->err = *writer_last_problem(op->node->volumes.writer);
	return err_wrap(&op->err, "it is done but not recorded, so the volume will come back if "
				  "nssup starts again before its state disk works");
}

static void on_settled(void *arg)
{
	struct op *op = arg;

	if (op->awaits_records)
		op_resume(op);
}

void record_collect(struct op *op, bool on)
{
	op->records.settled = on_settled;
	op->records.arg = op;
	if (op->node->volumes.writer)
		writer_collect(op->node->volumes.writer, on ? &op->records : NULL);
}

void record_await(struct op *op)
{
	struct writer_wait *records = &op->records;

	op->awaits_records = records->pending > 0;
	if (op->awaits_records) {
		op_suspend(op);
		return;
	}
	op->volume->unsaved = op->volume->unsaved || records->lost;
	op->unrecorded = op->unrecorded || records->lost_eager;
	if (records->refused && !op->failing) {
		op->err = *writer_last_problem(op->node->volumes.writer);
		op->failing = true;
	}
	*records = (struct writer_wait){ 0 };
}

void record_abandon(struct op *op)
{
	if (op->node->volumes.writer)
		writer_abandon(op->node->volumes.writer, &op->records);
}
