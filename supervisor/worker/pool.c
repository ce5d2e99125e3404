#include "supervisor/worker/pool.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>

#include "nsutil/clock.h"
#include "proto/grpc/events.h"
#include "supervisor/worker/worker.h"

enum {
	SLOTS = 4 /* for each class of job */
};

static enum job_class class_of(const struct task *task)
{
	if (task->job.kind != JOB_PROBE)
		return CLASS_WORK;
	return task->job.background ? CLASS_BACKGROUND_PROBE : CLASS_PROBE;
}

/* A path walk never waits for a FUSE daemon, so only a request to it would get stuck as well. */
static bool blocks(const struct task *stuck, const struct task *task)
{
	enum job_kind kind = task->job.kind;

	/* A shrink may be waiting for the end of a keeper's pause. */
	if (strcmp(stuck->volume, task->volume) != 0 || stuck->job.kind == JOB_SHRINK)
		return false;
	/* Else nothing could free the volume. A detach waits for no request. */
	if (kind == JOB_DETACH_ALL && stuck->job.kind != JOB_DETACH_ALL)
		return false;
	return stuck->job.kind != JOB_PROBE || !stuck->job.probes_fuse || kind == JOB_PROBE ||
	       kind == JOB_OWN || kind == JOB_DETACH_DEAD || kind == JOB_OVERMOUNT ||
	       kind == JOB_HEAL_HOLDER;
}

static bool is_blocked(const struct pool *pool, const struct task *task)
{
	const struct worker *worker;

	LIST_FOREACH(worker, &pool->workers, entry)
		if (worker->state == WORKER_STUCK && worker->task && blocks(worker->task, task))
			return true;
	return false;
}

/* It is kept for callers: a routine probe may hang, and a walk ends its worker. */
static bool may_take_spare(const struct task *task)
{
	return class_of(task) != CLASS_BACKGROUND_PROBE && task->job.kind != JOB_OWN;
}

static struct worker *find_worker(struct pool *pool, const struct task *task)
{
	bool leaves_one = pool->keeps_spare && !may_take_spare(task);
	struct worker *worker;

	if (worker_count(pool, WORKER_IDLE) > (leaves_one ? 1U : 0U))
		LIST_FOREACH(worker, &pool->workers, entry)
			if (worker->state == WORKER_IDLE)
				return worker;
	return worker_new(pool);
}

/* A worker that is slow may hang, so nothing waits long for it. */
static bool is_worth_waiting(const struct pool *pool, const struct task *task)
{
	return worker_count(pool, WORKER_BUSY) > 0 ||
	       (may_take_spare(task) && worker_count(pool, WORKER_SLOW) > 0 &&
		clock_now_ms() - task->submitted_at < WORKER_RETRY_MS);
}

/* Starts a waiting task or ends it. False if it has to wait on. */
static bool start(struct pool *pool, struct task *task)
{
	bool blocked = is_blocked(pool, task);
	bool can_run = !blocked && !task->interrupted;
	struct worker *worker = can_run ? find_worker(pool, task) : NULL;

	if (can_run && !worker && is_worth_waiting(pool, task))
		return false;
	TAILQ_REMOVE(&pool->waiting[class_of(task)], task, entry);
	if (worker) {
		worker_assign(worker, task, class_of(task));
		return true;
	}
	if (blocked)
		task_fail(task, JOB_HUNG, "must wait for earlier work that hangs");
	else if (task->interrupted)
		task_fail(task, JOB_FAILED, "was stopped before it began");
	else
		task->notify(task->arg,
			     &(struct job_result){ .status = JOB_FAILED, .err = pool->obstacle });
	task_free(task);
	return true;
}

static void on_dispatch(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct pool *pool = arg;

	for (int c = 0; c < CLASS_COUNT; c++)
		while (pool->busy[c] < SLOTS && !TAILQ_EMPTY(&pool->waiting[c]) &&
		       start(pool, TAILQ_FIRST(&pool->waiting[c])))
			;
	/* A worker that is dying may turn out to have failed to start. */
	if (pool->keeps_spare && !pool->cannot_start && pool->busy[CLASS_WORK] == 0 &&
	    worker_count(pool, WORKER_IDLE) == 0 && worker_count(pool, WORKER_DYING) == 0)
		worker_new(pool);
}

static void on_retry(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct pool *pool = arg;

	if (pool->cannot_start)
		worker_new(pool);
	event_active(pool->dispatch, 0, 0);
}

struct task *pool_submit(struct pool *pool, const char *volume, const struct job *job,
			 task_fn *notify, void *arg)
{
	size_t size = strlen(volume) + 1;
	struct task *task = malloc(sizeof *task + size);

	if (!task)
		return NULL;
	*task = (struct task){ .pool = pool, .notify = notify, .arg = arg, .job = *job };
	for (unsigned i = 0; i < job->fds.count; i++)
		if ((task->job.fds.list[i] = fcntl(job->fds.list[i], F_DUPFD_CLOEXEC, 0)) < 0) {
			task->job.fds.count = i;
			task_free(task);
			return NULL;
		}
	task->submitted_at = clock_now_ms();
	memcpy(task->volume, volume, size);
	TAILQ_INSERT_TAIL(&pool->waiting[class_of(task)], task, entry);
	event_active(pool->dispatch, 0, 0);
	return task;
}

bool pool_is_stuck(const struct pool *pool, const char *volume, enum job_kind kind)
{
	const struct worker *worker;

	LIST_FOREACH(worker, &pool->workers, entry)
		if (worker->state == WORKER_STUCK && worker->task &&
		    worker->task->job.kind == kind && strcmp(worker->task->volume, volume) == 0)
			return true;
	return false;
}

struct pool *pool_new(struct event_base *base, struct children *children, const struct mntns *ns,
		      struct pool_limits limits)
{
	struct pool *pool = malloc(sizeof *pool);

	if (!pool)
		return NULL;
	*pool = (struct pool){ .base = base, .children = children, .ns = ns, .limits = limits };
	for (int c = 0; c < CLASS_COUNT; c++)
		TAILQ_INIT(&pool->waiting[c]);
	pool->dispatch = event_new(base, -1, 0, on_dispatch, pool);
	pool->retry = evtimer_new(base, on_retry, pool);
	if (pool->dispatch && pool->retry)
		return pool;
	pool_free(pool);
	return NULL;
}

void pool_keep_spare(struct pool *pool, bool keep)
{
	struct worker *worker;

	if (keep == pool->keeps_spare)
		return;
	pool->keeps_spare = keep;
	LIST_FOREACH(worker, &pool->workers, entry)
		if (worker->state == WORKER_IDLE)
			timer_start(worker->timer, WORKER_IDLE_MS);
	event_active(pool->dispatch, 0, 0);
}

const char *pool_obstacle(const struct pool *pool)
{
	return pool && pool->cannot_start ? pool->obstacle.msg : NULL;
}

void pool_free(struct pool *pool)
{
	if (!pool)
		return;
	for (struct worker *worker; (worker = LIST_FIRST(&pool->workers));) {
		/* The others end when their socket closes. */
		if (worker->task && worker->task->job.kind != JOB_OWN)
			kill(worker->pid, SIGKILL);
		worker_free(worker);
	}
	for (int c = 0; c < CLASS_COUNT; c++)
		for (struct task *task; (task = TAILQ_FIRST(&pool->waiting[c]));) {
			TAILQ_REMOVE(&pool->waiting[c], task, entry);
			task_free(task);
		}
	event_release(&pool->dispatch);
	event_release(&pool->retry);
	free(pool);
}
