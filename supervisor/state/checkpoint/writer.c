#include "supervisor/state/checkpoint/writer.h"

#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "proto/grpc/events.h"

enum {
	STACK_SIZE = 256 << 10,
	RETRY_FIRST_MS = 50,
	RETRY_LONGEST_MS = 2000
};

struct writer {
	struct writer_parts parts;
	pthread_t thread;
	bool has_thread;
	sem_t begun; /* posted with `busy` unset, it ends the thread */
	int ended_fd;
	struct event *begin, *ended, *patience, *retry;

	/* While `busy`, the store and the batch are the thread's, but for each record's waiter. */
	bool busy, stuck, tried_snapshot;
	int64_t stuck_at_ms;
	struct store_batch batch;

	/* For the next batch. */
	struct store_records queue;
	struct writer_wait *collecting;
	bool due, sync, check, must_rewrite, catch_up;

	bool behind; /* records have been dropped since the last snapshot */
	uint64_t generation;
	bool has_problem;
	struct err problem;
	int64_t retry_ms;
};

static void *run_thread(void *arg)
{
	struct writer *writer = arg;

	while (TEMP_FAILURE_RETRY(sem_wait(&writer->begun)) == 0 && writer->busy) {
		store_commit(writer->parts.store, &writer->batch);
		eventfd_write(writer->ended_fd, 1);
	}
	return NULL;
}

/* From the loop, so that all records of this turn share the batch. */
static void schedule(struct writer *writer)
{
	writer->due = true;
	wake_up(writer->begin);
}

static void keep_reason(struct writer *writer, const struct err *e)
{
	writer->problem = *e;
	writer->problem.kind = ERR_PENDING;
}

static void note_problem(struct writer *writer, const struct err *e)
{
	if (!writer->has_problem)
		log_warn("%s; until it works again, new work is refused, and teardown and heals "
			 "may go unrecorded",
			 e->msg);
	writer->has_problem = true;
	keep_reason(writer, e);
}

static bool is_required(unsigned flags)
{
	return !(flags & (STORE_TEARDOWN | STORE_OPTIONAL));
}

static void note_loss(struct writer *writer, struct writer_wait *wait, unsigned flags)
{
	writer->behind = true;
	writer->generation++;
	if (!wait)
		return;
	wait->lost = true;
	wait->lost_eager = wait->lost_eager || !(flags & STORE_LAZY);
	wait->refused = wait->refused || is_required(flags);
}

static void tell_waiter(struct writer *writer, struct store_record *record, bool written)
{
	struct writer_wait *wait = record->waiter;

	record->waiter = NULL;
	if (!written)
		note_loss(writer, wait, record->flags);
	if (wait && --wait->pending == 0)
		wait->settled(wait->arg);
}

static void settle(struct writer *writer, struct store_records *records)
{
	for (struct store_record *record; (record = STAILQ_FIRST(records));) {
		STAILQ_REMOVE_HEAD(records, entry);
		tell_waiter(writer, record, record->outcome == RECORD_WRITTEN);
		free(record);
	}
}

static void take_snapshot(struct writer *writer)
{
	struct store_batch *batch = &writer->batch;
	struct err e;

	batch->has_snapshot =
		writer->parts.snapshot(writer->parts.owner, &batch->snapshot, &e) == 0;
	if (!batch->has_snapshot)
		log_warn("the checkpoint was not compacted: %s", e.msg);
}

static void begin_batch(struct writer *writer)
{
	struct store_batch *batch = &writer->batch;

	if (writer->busy || !writer->due)
		return;
	*batch = (struct store_batch){ .must_rewrite = writer->must_rewrite,
				       .sync = writer->sync,
				       .check = writer->check };
	STAILQ_INIT(&batch->records);
	STAILQ_CONCAT(&batch->records, &writer->queue);
	writer->tried_snapshot = writer->must_rewrite || writer->catch_up ||
				 store_wants_snapshot(writer->parts.store);
	if (writer->tried_snapshot)
		take_snapshot(writer);
	writer->due = writer->sync = writer->check = false;
	writer->must_rewrite = writer->catch_up = false;
	writer->busy = true;
	writer->stuck_at_ms = clock_now_ms() + writer->parts.patience_ms;
	timer_start(writer->patience, writer->parts.patience_ms);
	sem_post(&writer->begun);
}

/* Only a clean batch is followed by a snapshot, since making one costs the loop time. */
static void plan_next_batch(struct writer *writer)
{
	const struct store_batch *batch = &writer->batch;

	if (batch->failed || (writer->behind && writer->tried_snapshot && !batch->rewritten)) {
		writer->retry_ms = MIN(MAX(2 * writer->retry_ms, RETRY_FIRST_MS), RETRY_LONGEST_MS);
		timer_start(writer->retry, writer->retry_ms);
	} else if (writer->behind) {
		writer->catch_up = writer->due = true;
	} else if (writer->has_problem) {
		log_info("the checkpoint is written again, and is up to date");
		writer->has_problem = false;
		writer->retry_ms = 0;
		evtimer_del(writer->retry);
	}
}

static void end_batch(struct writer *writer)
{
	struct store_batch *batch = &writer->batch;

	/* While it was stuck, records were dropped that its snapshot does not have. */
	if (batch->rewritten && !writer->stuck)
		writer->behind = false;
	writer->busy = writer->stuck = false;
	evtimer_del(writer->patience);
	wire_buffer_free(&batch->snapshot);
	if (batch->failed && !writer->tried_snapshot && store_wants_snapshot(writer->parts.store)) {
		/* A snapshot may yet save its records. */
		if (batch->err.sys && batch->err.kind != ERR_NO_SPACE)
			log_warn("%s; writing the checkpoint anew", batch->err.msg);
		keep_reason(writer, &batch->err);
		STAILQ_CONCAT(&batch->records, &writer->queue);
		STAILQ_CONCAT(&writer->queue, &batch->records);
		writer->sync = writer->sync || batch->sync;
		writer->check = writer->due = true;
	} else {
		if (batch->failed)
			note_problem(writer, &batch->err);
		settle(writer, &batch->records);
		plan_next_batch(writer);
	}
	if (writer->due)
		schedule(writer);
}

static void declare_stuck(struct writer *writer)
{
	struct store_record *record;
	struct err e;

	err_fill(&e, ERR_PENDING, 0,
		 "the disk of '%s' has not answered for %g s; it may be frozen or failing",
		 store_dir(writer->parts.store), (double)writer->parts.patience_ms / 1000);
	note_problem(writer, &e);
	writer->stuck = true;
	STAILQ_FOREACH(record, &writer->batch.records, entry)
	tell_waiter(writer, record, false);
	settle(writer, &writer->queue);
}

static void poll_thread(struct writer *writer)
{
	eventfd_t count;

	if (eventfd_read(writer->ended_fd, &count) == 0)
		end_batch(writer);
	else if (writer->busy && !writer->stuck && clock_now_ms() >= writer->stuck_at_ms)
		declare_stuck(writer);
	else if (writer->busy && !writer->stuck)
		timer_start(writer->patience, writer->stuck_at_ms - clock_now_ms() + 1);
}

static void on_thread(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	poll_thread(arg);
}

static void on_begin(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	begin_batch(arg);
}

static void on_retry(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	writer_check(arg);
}

/* Signals are the loop's, which reads them from a descriptor. */
static int start_thread(struct writer *writer, struct err *e)
{
	pthread_attr_t attributes;
	sigset_t all, before;

	sigfillset(&all);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	int error = pthread_create(&writer->thread, &attributes, run_thread, writer);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_attr_destroy(&attributes);
	writer->has_thread = error == 0;
	return error ? err_set(e, ERR_INTERNAL, error, "cannot start the checkpoint's thread") : 0;
}

static int start(struct writer *writer, struct err *e)
{
	struct event_base *base = writer->parts.base;

	STAILQ_INIT(&writer->queue);
	sem_init(&writer->begun, 0, 0);
	writer->ended_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (writer->ended_fd < 0)
		return err_sys(e, "cannot create an eventfd");
	writer->ended = event_new(base, writer->ended_fd, EV_READ | EV_PERSIST, on_thread, writer);
	writer->patience = evtimer_new(base, on_thread, writer);
	writer->begin = evtimer_new(base, on_begin, writer);
	writer->retry = evtimer_new(base, on_retry, writer);
	if (!writer->ended || !writer->patience || !writer->begin || !writer->retry ||
	    event_add(writer->ended, NULL) < 0)
		return err_nomem(e);
	return start_thread(writer, e);
}

struct writer *writer_new(const struct writer_parts *parts, struct err *e)
{
	struct writer *writer = err_calloc(sizeof *writer, e);

	if (!writer) {
		store_close(parts->store);
		return NULL;
	}
	writer->parts = *parts;
	if (start(writer, e) < 0) {
		writer_free(writer);
		return NULL;
	}
	writer_check(writer);
	writer_flush(writer, STORE_LAZY);
	return writer;
}

void writer_free(struct writer *writer)
{
	if (!writer)
		return;
	settle(writer, &writer->queue);
	event_release(&writer->begin);
	event_release(&writer->ended);
	event_release(&writer->patience);
	event_release(&writer->retry);
	if (writer->busy) {
		log_warn("nssup cannot end before the disk of '%s' answers",
			 store_dir(writer->parts.store));
		return;
	}
	if (writer->has_thread) {
		sem_post(&writer->begun);
		pthread_join(writer->thread, NULL);
	}
	sem_destroy(&writer->begun);
	fd_close(&writer->ended_fd);
	store_close(writer->parts.store);
	free(writer);
}

int writer_dir_fd(const struct writer *writer)
{
	return store_dir_fd(writer->parts.store);
}

int writer_append(struct writer *writer, const void *bytes, size_t size, unsigned flags,
		  struct err *e)
{
	if (writer->stuck && is_required(flags)) {
		*e = writer->problem;
		return -1;
	}
	if (writer->stuck) {
		note_loss(writer, writer->collecting, flags);
		return 0;
	}

	struct store_record *record = store_record_new(bytes, size, flags, e);
	if (!record)
		return -1;
	record->waiter = writer->collecting;
	if (writer->collecting)
		writer->collecting->pending++;
	STAILQ_INSERT_TAIL(&writer->queue, record, entry);
	schedule(writer);
	return 0;
}

void writer_collect(struct writer *writer, struct writer_wait *wait)
{
	writer->collecting = wait;
}

static void disown(struct store_records *records, const struct writer_wait *wait)
{
	struct store_record *record;

	STAILQ_FOREACH(record, records, entry)
	if (record->waiter == wait)
		record->waiter = NULL;
}

void writer_abandon(struct writer *writer, struct writer_wait *wait)
{
	if (wait->pending == 0)
		return;
	disown(&writer->batch.records, wait);
	disown(&writer->queue, wait);
	wait->pending = 0;
}

const struct err *writer_problem(const struct writer *writer)
{
	return writer->has_problem ? &writer->problem : NULL;
}

const struct err *writer_last_problem(const struct writer *writer)
{
	return &writer->problem;
}

void writer_check(struct writer *writer)
{
	writer->check = true;
	schedule(writer);
}

uint64_t writer_generation(const struct writer *writer)
{
	return writer->generation;
}

void writer_rewrite(struct writer *writer)
{
	writer->must_rewrite = true;
	schedule(writer);
}

bool writer_flush(struct writer *writer, unsigned flags)
{
	struct pollfd ended = { .fd = writer->ended_fd, .events = POLLIN };

	if (!(flags & STORE_LAZY))
		writer->sync = writer->due = true;
	poll_thread(writer);
	for (begin_batch(writer); writer->busy && !writer->stuck; begin_batch(writer)) {
		poll(&ended, 1, (int)MAX(writer->stuck_at_ms - clock_now_ms(), 0));
		poll_thread(writer);
	}
	return !writer->has_problem;
}
