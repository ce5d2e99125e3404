#include "supervisor/volume/op.h"

#include <stdalign.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/log.h"
#include "proto/grpc/events.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/dirs.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/record.h"

struct frame {
	struct frame *parent;
	const struct sequence *sequence;
	unsigned index;
	int where; /* what the step at `index` has returned */
	alignas(max_align_t) char state[];
};

int op_push(struct op *op, const struct sequence *sequence, const void *state, size_t size)
{
	struct frame *frame = malloc(sizeof *frame + size);

	if (!frame)
		return err_nomem(&op->err);
	*frame = (struct frame){ .parent = op->frame, .sequence = sequence, .where = STEP_RESTART };
	if (size > 0)
		memcpy(frame->state, state, size);
	op->frame = frame;
	return STEP_NEXT;
}

void *op_state(const struct op *op)
{
	return op->frame->state;
}

static void pop(struct op *op)
{
	struct frame *frame = op->frame;

	op->frame = frame->parent;
	if (frame->sequence->free_state)
		frame->sequence->free_state(frame->state);
	free(frame);
}

/* Takes one step of the top frame, or pops it. */
static void take_step(struct op *op)
{
	struct frame *frame = op->frame;
	bool was_failing = op->failing;
	step_fn *step = NULL;

	if (was_failing) {
		step = frame->sequence->on_failure;
	} else if (frame->where != STEP_DONE) {
		frame->index = frame->where == STEP_RESTART
				       ? 0
				       : frame->index + (frame->where == STEP_NEXT);
		step = frame->sequence->steps[frame->index];
	}
	if (step) {
		record_collect(op, true);
		frame->where = step(op);
		record_collect(op, false);
		op->failing = frame->where < 0;
		op->result = NULL;
	}
	if (op->failing && !was_failing)
		err_add_advice(&op->err);
	else if (op->failing || !step)
		pop(op);
}

static void enqueue(struct op *op)
{
	op->place = OP_QUEUED;
	TAILQ_INSERT_TAIL(&op->volume->queue, op, entry);
	if (TAILQ_FIRST(&op->volume->queue) == op)
		op_resume(op);
}

static void dequeue(struct op *op)
{
	struct volume *volume = op->volume;
	bool was_first = TAILQ_FIRST(&volume->queue) == op;

	TAILQ_REMOVE(op->place == OP_PARKED ? &volume->parked : &volume->queue, op, entry);
	event_del(op->event);
	if (op->place == OP_RUNNING) {
		stop_work_end(op->node->stop);
		invalidate_observations(volume);
	}
	if (was_first && !TAILQ_EMPTY(&volume->queue))
		op_resume(TAILQ_FIRST(&volume->queue));
}

static void dispose(struct op *op)
{
	struct op_caller caller = op->caller;

	dequeue(op);
	record_abandon(op);
	while (op->frame)
		pop(op);
	event_free(op->event);
	grpc_reply_free(op->call.reply);
	wire_buffer_free(&op->call.message);
	free(op->awaited_walk);
	op->volume->working_ops -= !op->background;
	op->ended(op);
	request_free(caller.request);
	grpc_reply_free(caller.answer);
}

static void dispose_and_release(struct op *op)
{
	struct node *node = op->node;
	struct volume *volume = op->volume;

	dispose(op);
	node_notify(node, NODE_OPERATION_ENDED, volume);
	volume_release(node, volume);
}

static void record_outcome(struct op *op)
{
	struct volume *volume = op->volume;
	const char *error = op->failed ? op->err.msg : NULL;
	bool same = error && volume->last_error ? strcmp(error, volume->last_error) == 0
						: error == volume->last_error;

	if (!same) {
		volume_set_error(volume, error);
		volume->unsaved = true;
	}
	if (!volume->unsaved)
		return;
	/* Worth no sync. It gets the space that is kept for teardown only if it takes something
	 * back that the checkpoint may have. */
	bool takes_back = op->unrecorded || !volume_is_known(volume);
	record_collect(op, true);
	checkpoint_note_volume(&op->node->volumes, volume,
			       STORE_LAZY | (takes_back ? STORE_TEARDOWN : 0));
	record_collect(op, false);
}

static bool is_named_in(const struct op_queue *ops, const struct op *running,
			const struct volume_path *vpath)
{
	const struct op *op;

	TAILQ_FOREACH(op, ops, entry)
		if (op != running && op->caller.vpath == vpath)
			return true;
	return false;
}

bool vpath_is_in_use(const struct op *running, const struct volume_path *vpath)
{
	return vpath->work.pins > 0 || is_named_in(&vpath->volume->queue, running, vpath) ||
	       is_named_in(&vpath->volume->parked, running, vpath);
}

/* Frees one path that is down and not wanted, and starts to remove the directories made for it. */
static bool release_path(struct op *op)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (!vpath_is_known(vpath) && !vpath_is_in_use(op, vpath)) {
			if (op->node->volumes.writer)
				dirs_remove(op, vpath->path);
			vpath_free(&op->node->volumes, vpath);
			return true;
		}
	return false;
}

/* Returns false if there is nothing left to do. */
static bool advance(struct op *op)
{
	if (op->frame) {
		take_step(op);
		return true;
	}
	if (!op->ending) {
		op->ending = true;
		op->failed = op->failed || op->failing;
		if (!op->only_inspects)
			record_outcome(op);
		return true;
	}
	op->failing = false;
	return release_path(op);
}

static void run(struct op *op)
{
	op->waiting = false;
	do {
		/* A job's result does not outlast this call. */
		if (!op->waiting && !op->result)
			record_await(op);
		if (op->waiting)
			return;
	} while (advance(op));
	dispose_and_release(op);
}

static void on_event(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct op *op = arg;

	if (op->place != OP_RUNNING) {
		bool answered = op->place == OP_ANSWERED;

		op->place = OP_RUNNING;
		stop_work_begin(op->node->stop);
		if (stop_has_begun(op->node->stop) && !op->caller.metadata && !answered) {
			op->failed = op->only_inspects = true;
			err_fill(&op->err, ERR_PENDING, 0, "nssup is stopping");
			while (op->frame)
				pop(op);
		}
	}

	struct job_result not_started = { .status = JOB_FAILED, .err = op->err };
	op->result = op->job_not_started ? &not_started : NULL;
	op->job_not_started = false;
	run(op);
}

void volume_release(struct node *node, struct volume *volume)
{
	if (!volume_is_known(volume) && !volume_is_busy(volume))
		volume_free(&node->volumes, volume);
}

int op_submit(struct op *op, const struct sequence *sequence, void (*ended)(struct op *op),
	      struct err *e)
{
	if (op_push(op, sequence, NULL, 0) < 0 ||
	    !(op->event = evtimer_new(op->node->base, on_event, op))) {
		free(op->frame);
		volume_release(op->node, op->volume);
		return err_nomem(e);
	}
	op->ended = ended;
	op->volume->working_ops += !op->background;
	enqueue(op);
	return 0;
}

bool op_withdraw(struct op *op)
{
	if (op->place == OP_RUNNING || op->place == OP_ANSWERED || op->call.unanswered)
		return false;
	dispose_and_release(op);
	return true;
}

void op_discard_all(struct volume *volume)
{
	for (struct op *op; (op = TAILQ_FIRST(&volume->queue) ?: TAILQ_FIRST(&volume->parked));) {
		op->failed = true;
		op->caller.relay = false;
		err_fill(&op->err, ERR_PENDING, 0, "nssup is stopping");
		dispose(op);
	}
}

bool op_inspection_is_queued(const struct volume *volume)
{
	const struct op *op;

	TAILQ_FOREACH(op, &volume->queue, entry)
		if (op->only_inspects && op->place == OP_QUEUED)
			return true;
	return false;
}

bool op_work_is_queued(const struct volume *volume)
{
	const struct op *op;

	TAILQ_FOREACH(op, &volume->queue, entry)
		if (!op->background)
			return true;
	return false;
}

int op_suspend(struct op *op)
{
	op->waiting = true;
	return STEP_NEXT;
}

void op_resume(struct op *op)
{
	event_active(op->event, 0, 0);
}

int op_sleep(struct op *op, int64_t delay_ms)
{
	return timer_start(op->event, delay_ms) < 0 ? err_nomem(&op->err) : op_suspend(op);
}

int op_park(struct op *op)
{
	dequeue(op);
	op->place = OP_PARKED;
	op->parks++;
	TAILQ_INSERT_TAIL(&op->volume->parked, op, entry);
	return op_suspend(op);
}

void op_unpark_all(struct volume *volume)
{
	for (struct op *op = TAILQ_FIRST(&volume->parked), *next; op; op = next) {
		next = TAILQ_NEXT(op, entry);
		if (op->call.unanswered)
			continue;
		TAILQ_REMOVE(&volume->parked, op, entry);
		enqueue(op);
	}
}

void op_continue(struct op *op)
{
	struct volume *volume = op->volume;
	struct op *first = TAILQ_FIRST(&volume->queue);

	if (op->place == OP_RUNNING) {
		run(op);
		return;
	}
	TAILQ_REMOVE(&volume->parked, op, entry);
	if (first)
		TAILQ_INSERT_AFTER(&volume->queue, first, op, entry);
	else
		enqueue(op);
	op->place = OP_ANSWERED;
}

bool op_guard_waived(struct op *op)
{
	if (op->node->settings->guards != GUARDS_WARN || !op->caller.metadata)
		return false;
	log_warn("volume '%s': going on because of --guards warn: %s", volume_label(op->volume),
		 op->err.msg);
	return true;
}

static void on_job(void *arg, const struct job_result *result)
{
	struct op *op = arg;

	op->volume->has_worker = false;
	if (!op->only_inspects)
		op->volume->reads_at_last_job = table_reader_count(op->node->reader);
	op->result = result;
	run(op);
}

int op_job(struct op *op, struct job *job, const char *path, const char *below)
{
	bool fits = snprintf(job->path, sizeof job->path, "%s%s", path, below) < PATH_MAX;

	job->background = op->background;
	op->volume->has_worker =
		fits && pool_submit(op->node->pool, volume_label(op->volume), job, on_job, op);
	if (!op->volume->has_worker) {
		err_fill(&op->err, ERR_INTERNAL, fits ? ENOMEM : ENAMETOOLONG,
			 "cannot work on '%s'", path);
		op->job_not_started = true;
		op_resume(op);
	}
	return op_suspend(op);
}

int op_check_job(struct op *op)
{
	if (!op->result || op->result->status == JOB_DONE)
		return STEP_NEXT;
	op->err = op->result->err;
	return -1;
}
