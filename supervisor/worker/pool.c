#include "supervisor/worker/pool.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "nsutil/child.h"
#include "nsutil/clock.h"
#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "proto/grpc/events.h"

enum {
	SLOTS = 4, /* for each class of job */
	SLOW_MS = 100,
	BACKGROUND_SLOW_MS = 25, /* many may hang at once, and each holds its volume's turn */
	DYING_MS = 1000,
	IDLE_MS = 3000,
	RETRY_MS = 1000
};

enum job_class {
	CLASS_WORK,
	CLASS_PROBE,
	CLASS_BACKGROUND_PROBE,
	CLASS_COUNT
};

enum worker_state {
	WORKER_IDLE,
	WORKER_BUSY,  /* holds a slot */
	WORKER_SLOW,  /* has given its slot up */
	WORKER_DYING, /* killed or told to exit, and not yet reaped */
	WORKER_STUCK
};

struct task {
	TAILQ_ENTRY(task) entry;
	struct pool *pool;
	struct worker *worker;
	task_fn *notify;
	void *arg;
	bool interrupted, timed_out;
	uint64_t entries_seen;
	int64_t submitted_at, deadline;
	struct job job;
	char volume[];
};

struct worker {
	LIST_ENTRY(worker) entry;
	struct pool *pool;
	enum worker_state state;
	enum job_class slot; /* while it is busy */
	pid_t pid;
	bool greeted;
	int socket;
	struct event *readable, *timer;
	struct child_watch watch;
	struct task *task; /* a stuck worker keeps it for the volume's name */
};

struct pool {
	struct event_base *base;
	struct children *children;
	const struct mntns *ns;
	struct pool_limits limits;
	struct event *dispatch, *retry;
	bool keeps_spare, cannot_start;
	struct err obstacle;
	TAILQ_HEAD(, task) waiting[CLASS_COUNT];
	unsigned busy[CLASS_COUNT];
	LIST_HEAD(, worker) workers;
};

static void task_free(struct task *task)
{
	if (task)
		fd_list_close(&task->job.fds);
	free(task);
}

static enum job_class class_of(const struct task *task)
{
	if (task->job.kind != JOB_PROBE)
		return CLASS_WORK;
	return task->job.background ? CLASS_BACKGROUND_PROBE : CLASS_PROBE;
}

static unsigned count_workers(const struct pool *pool, enum worker_state state)
{
	const struct worker *worker;
	unsigned count = 0;

	LIST_FOREACH(worker, &pool->workers, entry)
		count += worker->state == state;
	return count;
}

static void note_failed_start(struct pool *pool, const struct err *e)
{
	if (!pool->cannot_start)
		log_error("%s", e->msg);
	pool->cannot_start = true;
	pool->obstacle = *e;
	if (!evtimer_pending(pool->retry, NULL))
		timer_start(pool->retry, RETRY_MS);
}

static void note_greeting(struct worker *worker)
{
	if (worker->pool->cannot_start)
		log_info("workers can be started again");
	worker->pool->cannot_start = false;
	worker->greeted = true;
}

static void enter(struct worker *worker, enum worker_state state, int64_t timer_ms)
{
	if (worker->state == WORKER_BUSY)
		worker->pool->busy[worker->slot]--;
	event_active(worker->pool->dispatch, 0, 0);
	if (state == WORKER_BUSY)
		worker->pool->busy[worker->slot]++;
	worker->state = state;
	if (state == WORKER_STUCK)
		event_del(worker->timer);
	else
		timer_start(worker->timer, timer_ms);
}

static void stop_worker(struct worker *worker)
{
	event_del(worker->readable);
	if (worker->task)
		kill(worker->pid, SIGKILL);
	shutdown(worker->socket, SHUT_RDWR);
	enter(worker, WORKER_DYING, DYING_MS);
}

static void worker_free(struct worker *worker)
{
	LIST_REMOVE(worker, entry);
	children_unwatch(&worker->watch);
	event_release(&worker->readable);
	event_release(&worker->timer);
	fd_close(&worker->socket);
	task_free(worker->task);
	free(worker);
}

static void notify_failure(struct task *task, enum job_status status, const char *why)
{
	struct job_result result = { .status = status };

	err_fill(&result.err, ERR_PENDING, 0, "work on '%s' %s", task->job.path, why);
	task->notify(task->arg, &result);
}

static void notify_lost(struct task *task)
{
	task->worker = NULL;
	if (task->timed_out)
		notify_failure(task, JOB_HUNG, "hangs");
	else
		notify_failure(task, JOB_FAILED, "ended with the death of its worker");
}

static void set_deadline(struct task *task, int64_t from_now_ms)
{
	task->deadline = clock_now_ms() + from_now_ms;
	if (task->worker->state == WORKER_SLOW)
		enter(task->worker, WORKER_SLOW, from_now_ms);
}

static void take_progress(struct task *task, const struct job_result *result)
{
	if (task->job.kind == JOB_PROBE) {
		set_deadline(task, POOL_PROBE_MS);
		return;
	}
	if (task->job.kind == JOB_BROKER) {
		task->notify(task->arg, result);
		return;
	}
	if (result->own.counts.seen != task->entries_seen && !task->interrupted)
		set_deadline(task, task->pool->limits.stall_ms);
	task->entries_seen = result->own.counts.seen;
	task->notify(task->arg, result);
}

/* Returns whether a message was taken. */
static bool receive(struct worker *worker)
{
	struct task *task = worker->task;
	struct job_result result;
	int fd = -1;
	ssize_t size = fd_receive(worker->socket, &result, sizeof result, &fd);

	if (size < 0 && errno == EAGAIN)
		return false;
	if (size == WORKER_GREETING_SIZE) {
		note_greeting(worker);
		return true;
	}
	if (size != sizeof result || !task) {
		stop_worker(worker);
		return false;
	}
	result.fd = fd;
	if (result.status == JOB_RUNNING) {
		take_progress(task, &result);
		return true;
	}
	enter(worker, WORKER_IDLE, IDLE_MS);
	worker->task = NULL;
	task->worker = NULL;
	/* After a walk it is large, or half shut. */
	if (task->job.kind == JOB_OWN)
		stop_worker(worker);
	task->notify(task->arg, &result);
	task_free(task);
	return true;
}

static void on_readable(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	receive(arg);
}

static void on_exit_of_worker(void *arg, pid_t pid, int status)
{
	(void)pid;
	struct worker *worker = arg;
	struct err e;

	/* An interrupted walk answers and exits at once. */
	while (worker->task && worker->state < WORKER_DYING &&
	       recv(worker->socket, &(char){ 0 }, 1, MSG_DONTWAIT | MSG_PEEK) > 0 &&
	       receive(worker))
		;

	if (!worker->greeted && status != 0 && !(worker->task && worker->task->timed_out)) {
		err_fill(&e, ERR_PENDING, 0, "cannot start a worker: it ended with status %d",
			 child_exit_status(status));
		note_failed_start(worker->pool, &e);
	}

	bool owed = worker->task && worker->state != WORKER_STUCK;
	enter(worker, WORKER_STUCK, 0);
	if (owed)
		notify_lost(worker->task);
	worker_free(worker);
}

static void on_timer(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct worker *worker = arg;

	switch (worker->state) {
	case WORKER_IDLE:
		if (!worker->pool->keeps_spare || count_workers(worker->pool, WORKER_IDLE) > 1)
			stop_worker(worker);
		break;
	case WORKER_BUSY:
		enter(worker, WORKER_SLOW, worker->task->deadline - clock_now_ms());
		break;
	case WORKER_SLOW:
		/* It may be the supervisor that was slow. */
		if (receive(worker) || worker->state != WORKER_SLOW) {
			if (worker->state == WORKER_SLOW)
				enter(worker, WORKER_SLOW, worker->task->deadline - clock_now_ms());
			break;
		}
		worker->task->timed_out = true;
		stop_worker(worker);
		break;
	case WORKER_DYING:
	case WORKER_STUCK:
		enter(worker, WORKER_STUCK, 0);
		if (worker->task)
			notify_lost(worker->task);
		break;
	}
}

static struct worker *spawn_worker(struct pool *pool, struct err *e)
{
	struct worker *worker = err_calloc(sizeof *worker, e);

	if (!worker)
		return NULL;
	LIST_INSERT_HEAD(&pool->workers, worker, entry);
	worker->pool = pool;
	worker->socket = worker_spawn(pool->ns, &worker->pid, e);
	if (worker->socket >= 0) {
		worker->readable = event_new(pool->base, worker->socket, EV_READ | EV_PERSIST,
					     on_readable, worker);
		worker->timer = evtimer_new(pool->base, on_timer, worker);
		if (worker->readable && worker->timer && event_add(worker->readable, NULL) == 0) {
			children_watch(pool->children, &worker->watch, worker->pid,
				       on_exit_of_worker, worker);
			return worker;
		}
		(void)err_nomem(e);
	}
	worker_free(worker);
	return NULL;
}

/* An idle one. NULL with the reason in pool->obstacle. */
static struct worker *worker_new(struct pool *pool)
{
	struct err e;
	struct worker *worker = spawn_worker(pool, &e);

	if (worker)
		enter(worker, WORKER_IDLE, IDLE_MS);
	else
		note_failed_start(pool, &e);
	return worker;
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

	if (count_workers(pool, WORKER_IDLE) > (leaves_one ? 1U : 0U))
		LIST_FOREACH(worker, &pool->workers, entry)
			if (worker->state == WORKER_IDLE)
				return worker;
	return worker_new(pool);
}

/* A worker that is slow may hang, so nothing waits long for it. */
static bool is_worth_waiting(const struct pool *pool, const struct task *task)
{
	return count_workers(pool, WORKER_BUSY) > 0 ||
	       (may_take_spare(task) && count_workers(pool, WORKER_SLOW) > 0 &&
		clock_now_ms() - task->submitted_at < RETRY_MS);
}

static void assign(struct worker *worker, struct task *task)
{
	const struct pool_limits *limits = &worker->pool->limits;

	worker->task = task;
	worker->slot = class_of(task);
	task->worker = worker;
	enter(worker, WORKER_BUSY,
	      worker->slot == CLASS_BACKGROUND_PROBE ? BACKGROUND_SLOW_MS : SLOW_MS);
	set_deadline(task, task->job.kind == JOB_OWN ? limits->stall_ms : limits->job_ms);
	if (fd_send_list(worker->socket, &task->job, sizeof task->job, &task->job.fds) < 0)
		stop_worker(worker);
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
		assign(worker, task);
		return true;
	}
	if (blocked)
		notify_failure(task, JOB_HUNG, "must wait for earlier work that hangs");
	else if (task->interrupted)
		notify_failure(task, JOB_FAILED, "was stopped before it began");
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
	    count_workers(pool, WORKER_IDLE) == 0 && count_workers(pool, WORKER_DYING) == 0)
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

void task_answer(struct task *task, struct broker_answer answer)
{
	/* If this fails, the worker has died. */
	send(task->worker->socket, &answer, sizeof answer, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void task_interrupt(struct task *task)
{
	if (task->interrupted)
		return;
	task->interrupted = true;
	if (task->worker && task->worker->state < WORKER_DYING) {
		shutdown(task->worker->socket, SHUT_WR);
		set_deadline(task, task->pool->limits.job_ms);
	}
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
			timer_start(worker->timer, IDLE_MS);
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
