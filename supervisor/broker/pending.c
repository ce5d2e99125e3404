#include "supervisor/broker/pending.h"

#include <stdio.h>
#include <sys/syscall.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"

enum {
	PENDING_MAX = 1024,
	UNDELIVERED_MS = 5000,
	DELIVERED_MS = 1000
};

struct pending_syscall {
	LIST_ENTRY(pending_syscall) entry;
	struct pending_syscalls *pending;
	struct seccomp_listener *listener; /* NULL once it has gone */
	struct task *task;                 /* NULL while only a result is kept */
	struct seccomp_notif current, next;
	bool has_next;
	bool confirmed;                  /* the copy of the arguments is known to be the caller's */
	struct owned_mount *record;      /* of the mount that is being made */
	struct broker_question question; /* held back during a review */
	struct review_wait review;
	struct writer_wait recording;
	struct broker_answer answer; /* held back while that record is pending */

	struct broker_result kept;
	bool delivered;
	int64_t kept_until;
};

static void call_free(struct pending_syscall *call)
{
	writer_abandon(call->pending->writer, &call->recording);
	owned_mounts_end_wait(call->pending->owned_mounts, &call->review);
	call->pending->count--;
	LIST_REMOVE(call, entry);
	free(call);
}

static int refuse_mount(const char *path, const struct err *e)
{
	log_warn("cannot mount on '%s' for the plugin: %s", path, e->msg);
	return e->sys ?: EIO;
}

static void send_answer(void *arg)
{
	struct pending_syscall *call = arg;

	if (call->recording.refused)
		call->answer.error = refuse_mount(call->record->point,
						  writer_last_problem(call->pending->writer));
	call->recording.refused = false;
	task_answer(call->task, call->answer);
}

static int record_mount(struct pending_syscall *call, const struct broker_question *question)
{
	struct err e;

	call->recording = (struct writer_wait){ send_answer, .arg = call };
	call->record = owned_mounts_begin(call->pending->owned_mounts, question->where.path,
					  question->planned, &call->recording, &e);
	return call->record ? 0 : refuse_mount(question->where.path, &e);
}

static struct broker_answer answer_question(struct pending_syscall *call,
					    const struct broker_question *question)
{
	const struct seccomp_listener *listener = call->listener;
	struct owned_mounts *owned = call->pending->owned_mounts;
	enum broker_question_kind kind = question->kind;
	struct broker_answer answer = { .waits = listener &&
						 listener_still_waits(listener, call->current.id) };

	/* Work that has begun goes on after a signal, or frequent signals would starve it. */
	if (!answer.waits && !(listener && listener->interruptible && call->confirmed))
		return (struct broker_answer){ .abandon = true };
	call->confirmed = true;
	if (kind == BROKER_OWNER || kind == BROKER_MOUNTING) {
		answer.owner = owned_mounts_owner(owned, &question->where);
		answer.in_root = owned_mounts_in_root(owned, question->where.path);
	}
	if (kind == BROKER_MOUNTING && answer.owner >= OWNER_UNDERLYING)
		answer.error = record_mount(call, question);
	return answer;
}

static void on_reviewed(void *arg)
{
	struct pending_syscall *call = arg;

	call->answer = answer_question(call, &call->question);
	if (call->recording.pending == 0)
		send_answer(call);
}

static void take_question(struct pending_syscall *call, const struct broker_question *question)
{
	struct owned_mounts *owned = call->pending->owned_mounts;
	enum broker_question_kind kind = question->kind;

	if (kind == BROKER_UNMOUNTED || kind == BROKER_UNMOUNTED_LAST)
		owned_mounts_note_unmount(owned, question->where.path,
					  kind == BROKER_UNMOUNTED_LAST);
	call->question = *question;
	call->review = (struct review_wait){ on_reviewed, .arg = call };
	/* While a profile is being learned, there are no records. */
	if (!owned || !owned_mounts_await_review(owned, &call->review))
		on_reviewed(call);
}

static void deliver(struct pending_syscall *call, const struct broker_outcome *outcome)
{
	bool delivered = listener_answer(call->listener, call->current.id, outcome->result.value);

	if (!call->listener->interruptible || !outcome->result.fingerprint)
		return;
	/* The kernel can take an answer and lose it to a signal of the same moment. So a mount that
	 * has just been made is not made again, unless something has been unmounted since. */
	call->kept = outcome->result;
	call->delivered = delivered;
	if (delivered)
		call->kept_until = call->kept.added_mount ? clock_now_ms() + DELIVERED_MS : 0;
	else
		call->kept_until = clock_now_ms() + UNDELIVERED_MS;
}

static void begin(struct pending_syscall *call, const struct seccomp_notif *notification);

static void finish(struct pending_syscall *call, const struct job_result *result)
{
	struct profile_recorder *recorder = call->pending->recorder;

	if (result->status != JOB_DONE) {
		log_warn("a brokered call of the plugin's thread %u %s", call->current.pid,
			 result->status == JOB_HUNG ? "hangs; check the storage that it works on"
						    : "was lost with its worker");
		if (call->listener)
			listener_answer(call->listener, call->current.id,
					result->status == JOB_HUNG ? -ETIMEDOUT : -EIO);
		return;
	}
	if (result->broker.refusal[0])
		log_warn("refused the plugin %s", result->broker.refusal);
	if (recorder)
		recorder_note_grants(recorder, &call->pending->grants, &result->broker.used);
	if (call->listener)
		deliver(call, &result->broker);
}

static void on_result(void *arg, const struct job_result *result)
{
	struct pending_syscall *call = arg;

	if (result->status == JOB_RUNNING) {
		take_question(call, &result->question);
		return;
	}
	owned_mounts_end_wait(call->pending->owned_mounts, &call->review);
	writer_abandon(call->pending->writer, &call->recording);
	call->task = NULL;
	finish(call, result);
	if (call->record)
		owned_mounts_finish(call->pending->owned_mounts, call->record, result);
	call->record = NULL;
	if (call->has_next && call->listener)
		begin(call, &call->next);
	else if (call->kept_until <= clock_now_ms())
		call_free(call);
}

static void begin(struct pending_syscall *call, const struct seccomp_notif *notification)
{
	struct pending_syscalls *pending = call->pending;
	struct job job = { .kind = JOB_BROKER,
			   .broker = { .thread = (pid_t)notification->pid,
				       .data = notification->data,
				       .learning = pending->recorder,
				       .grants = pending->grants } };
	char queue[24];

	if (call->kept_until > clock_now_ms())
		job.broker.earlier = call->kept;
	call->current = *notification;
	call->has_next = call->confirmed = false;
	/* A thread whose worker cannot be killed gets no other. */
	snprintf(queue, sizeof queue, "%u", notification->pid);
	call->task = pool_submit(pending->pool, queue, &job, on_result, call);
	if (!call->task)
		listener_answer(call->listener, notification->id, -ENOMEM);
}

/* Also drops the kept results that are out of date. */
static struct pending_syscall *find(struct pending_syscalls *pending,
				    const struct seccomp_notif *notification)
{
	struct pending_syscall *found = NULL;
	int64_t now = clock_now_ms();

	for (struct pending_syscall *call = LIST_FIRST(&pending->list), *next; call; call = next) {
		next = LIST_NEXT(call, entry);
		if (call->delivered && notification->data.nr == SYS_umount2)
			call->kept_until = 0;
		if (!call->task && (call->kept_until <= now || !call->listener))
			call_free(call);
		else if (call->listener && call->current.pid == notification->pid)
			found = call;
	}
	return found;
}

void pending_add(struct pending_syscalls *pending, struct seccomp_listener *listener,
		 const struct seccomp_notif *notification)
{
	struct pending_syscall *call = find(pending, notification);

	if (!call && pending->count < PENDING_MAX && (call = calloc(1, sizeof *call))) {
		call->pending = pending;
		call->listener = listener;
		LIST_INSERT_HEAD(&pending->list, call, entry);
		pending->count++;
	}
	if (!call || call->listener != listener) {
		log_warn("the plugin has too many brokered calls in progress");
		listener_answer(listener, notification->id, -EAGAIN);
	} else if (call->task) {
		call->next = *notification;
		call->has_next = true;
	} else {
		begin(call, notification);
	}
}

void pending_forget(struct pending_syscalls *pending, const struct seccomp_listener *listener)
{
	struct pending_syscall *call;

	LIST_FOREACH(call, &pending->list, entry)
		if (call->listener == listener)
			call->listener = NULL;
}

void pending_clear(struct pending_syscalls *pending)
{
	for (struct pending_syscall *call = LIST_FIRST(&pending->list), *next; call; call = next) {
		next = LIST_NEXT(call, entry);
		call_free(call);
	}
}
