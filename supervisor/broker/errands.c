#include "supervisor/broker/errands.h"

#include <stdio.h>
#include <sys/syscall.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"

enum {
	ERRANDS_MAX = 1024,
	UNDELIVERED_MS = 5000,
	DELIVERED_MS = 1000
};

struct errand {
	LIST_ENTRY(errand) entry;
	struct errands *errands;
	struct listener *listener; /* NULL once it has gone */
	struct task *task;         /* NULL while only a verdict is kept */
	struct seccomp_notif current, next;
	bool has_next;
	bool confirmed;                  /* the copy of the arguments is known to be the caller's */
	struct owned_mount *owned_mount; /* of the mount that is being made */

	struct broker_verdict kept;
	bool delivered;
	int64_t kept_until;
};

static void errand_free(struct errand *errand)
{
	errand->errands->count--;
	LIST_REMOVE(errand, entry);
	free(errand);
}

static int announce(struct errand *errand, const struct broker_question *question)
{
	struct err e;

	errand->owned_mount = owned_mounts_announce(errand->errands->owned_mounts,
						    question->spot.path, question->coming, &e);
	if (errand->owned_mount)
		return 0;
	log_warn("cannot mount on '%s' for the plugin: %s", question->spot.path, e.msg);
	return e.sys ?: EIO;
}

static struct broker_answer answer_question(struct errand *errand,
					    const struct broker_question *question)
{
	const struct listener *listener = errand->listener;
	struct owned_mounts *owned_mounts = errand->errands->owned_mounts;
	enum broker_topic topic = question->topic;
	struct broker_answer answer = {
		.waits = listener && listener_still_waits(listener, errand->current.id)
	};

	if (topic == BROKER_UNMOUNTED || topic == BROKER_VACATED)
		owned_mounts_note_unmount(owned_mounts, question->spot.path,
					  topic == BROKER_VACATED);
	/* Where signals withdraw calls, work that has begun is finished, or none ever might be. */
	if (!answer.waits && !(listener && listener->interruptible && errand->confirmed))
		return (struct broker_answer){ .abandon = true };
	errand->confirmed = true;
	if (topic == BROKER_SPOT || topic == BROKER_MOUNTING)
		answer.standing = owned_mounts_judge(owned_mounts, &question->spot);
	if (topic == BROKER_MOUNTING && answer.standing >= STANDING_GROUND)
		answer.error = announce(errand, question);
	return answer;
}

static void deliver(struct errand *errand, const struct broker_outcome *outcome)
{
	bool delivered =
		listener_answer(errand->listener, errand->current.id, outcome->verdict.value);

	if (!errand->listener->interruptible || !outcome->verdict.fingerprint)
		return;
	/* The kernel can take an answer and lose it to a signal of the same moment. So a mount that
	 * has just been made is not made again, unless something has been unmounted since. */
	errand->kept = outcome->verdict;
	errand->delivered = delivered;
	if (delivered)
		errand->kept_until = errand->kept.added_mount ? clock_now_ms() + DELIVERED_MS : 0;
	else
		errand->kept_until = clock_now_ms() + UNDELIVERED_MS;
}

static void begin(struct errand *errand, const struct seccomp_notif *notification);

static void finish(struct errand *errand, const struct job_result *result)
{
	struct profile_recorder *recorder = errand->errands->recorder;

	if (result->status != JOB_DONE) {
		log_warn("a brokered call of the plugin's thread %u %s", errand->current.pid,
			 result->status == JOB_HUNG ? "hangs; check the storage that it works on"
						    : "was lost with its worker");
		if (errand->listener)
			listener_answer(errand->listener, errand->current.id,
					result->status == JOB_HUNG ? -ETIMEDOUT : -EIO);
		return;
	}
	if (result->broker.refusal[0])
		log_warn("refused the plugin %s", result->broker.refusal);
	if (recorder)
		recorder_note_grants(recorder, &errand->errands->grants, &result->broker.used);
	if (errand->listener)
		deliver(errand, &result->broker);
}

static void conclude_owned_mount(struct errand *errand, const struct job_result *result)
{
	struct owned_mounts *owned_mounts = errand->errands->owned_mounts;

	if (errand->owned_mount && result->status == JOB_DONE)
		owned_mounts_conclude(owned_mounts, errand->owned_mount, &result->broker);
	else if (errand->owned_mount)
		owned_mounts_conclude_blindly(owned_mounts, errand->owned_mount,
					      result->status == JOB_HUNG);
	errand->owned_mount = NULL;
}

static void on_result(void *arg, const struct job_result *result)
{
	struct errand *errand = arg;

	if (result->status == JOB_RUNNING) {
		task_answer(errand->task, answer_question(errand, &result->question));
		return;
	}
	errand->task = NULL;
	finish(errand, result);
	conclude_owned_mount(errand, result);
	if (errand->has_next && errand->listener)
		begin(errand, &errand->next);
	else if (errand->kept_until <= clock_now_ms())
		errand_free(errand);
}

static void begin(struct errand *errand, const struct seccomp_notif *notification)
{
	struct errands *errands = errand->errands;
	struct job job = { .kind = JOB_BROKER,
			   .broker = { .thread = (pid_t)notification->pid,
				       .data = notification->data,
				       .learning = errands->recorder,
				       .grants = errands->grants } };
	char queue[24];

	if (errand->kept_until > clock_now_ms())
		job.broker.earlier = errand->kept;
	errand->current = *notification;
	errand->has_next = errand->confirmed = false;
	/* A thread whose worker cannot be killed gets no other. */
	snprintf(queue, sizeof queue, "%u", notification->pid);
	errand->task = pool_submit(errands->pool, queue, &job, on_result, errand);
	if (!errand->task)
		listener_answer(errand->listener, notification->id, -ENOMEM);
}

/* Also drops the verdicts that are out of date. */
static struct errand *find(struct errands *errands, const struct seccomp_notif *notification)
{
	struct errand *found = NULL;
	int64_t now = clock_now_ms();

	for (struct errand *errand = LIST_FIRST(&errands->list), *next; errand; errand = next) {
		next = LIST_NEXT(errand, entry);
		if (errand->delivered && notification->data.nr == SYS_umount2)
			errand->kept_until = 0;
		if (!errand->task && (errand->kept_until <= now || !errand->listener))
			errand_free(errand);
		else if (errand->listener && errand->current.pid == notification->pid)
			found = errand;
	}
	return found;
}

void errands_add(struct errands *errands, struct listener *listener,
		 const struct seccomp_notif *notification)
{
	struct errand *errand = find(errands, notification);

	if (!errand && errands->count < ERRANDS_MAX && (errand = calloc(1, sizeof *errand))) {
		errand->errands = errands;
		errand->listener = listener;
		LIST_INSERT_HEAD(&errands->list, errand, entry);
		errands->count++;
	}
	if (!errand || errand->listener != listener) {
		log_warn("the plugin has too many brokered calls in progress");
		listener_answer(listener, notification->id, -EAGAIN);
	} else if (errand->task) {
		errand->next = *notification;
		errand->has_next = true;
	} else {
		begin(errand, notification);
	}
}

void errands_forget(struct errands *errands, const struct listener *listener)
{
	struct errand *errand;

	LIST_FOREACH(errand, &errands->list, entry)
		if (errand->listener == listener)
			errand->listener = NULL;
}

void errands_clear(struct errands *errands)
{
	for (struct errand *errand = LIST_FIRST(&errands->list), *next; errand; errand = next) {
		next = LIST_NEXT(errand, entry);
		errand_free(errand);
	}
}
