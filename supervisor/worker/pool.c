#include "supervisor/worker/pool.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "nsutil/clock.h"
#include "nsutil/fd.h"
#include "proto/grpc/events.h"

enum {
	SLOTS = 4, /* for each class of job */
	SLOW_MS = 100,
	DYING_MS = 1000,
	IDLE_MS = 3000
};

enum job_class {
	CLASS_WORK,
	CLASS_PROBE,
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
	int64_t deadline;
	struct job job;
	char volume[];
};

struct worker {
	LIST_ENTRY(worker) entry;
	struct pool *pool;
	enum worker_state state;
	enum job_class slot; /* while it is busy */
	pid_t pid;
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
	struct event *dispatch;
	TAILQ_HEAD(, task) waiting[CLASS_COUNT];
	unsigned busy[CLASS_COUNT];
	LIST_HEAD(, worker) workers;
};

static enum job_class class_of(const struct task *task)
{
	return task->job.kind == JOB_PROBE ? CLASS_PROBE : CLASS_WORK;
}

static void enter(struct worker *worker, enum worker_state state, int64_t timer_ms)
{
	if (worker->state == WORKER_BUSY) {
		worker->pool->busy[worker->slot]--;
		event_active(worker->pool->dispatch, 0, 0);
	}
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
	free(worker->task);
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
	free(task);
	return true;
}

static void on_readable(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	receive(arg);
}

static void on_exit_of_worker(void *arg, pid_t pid, int status)
{
	(void)pid, (void)status;
	struct worker *worker = arg;

	/* An interrupted walk answers and exits at once. */
	while (worker->task && worker->state < WORKER_DYING &&
	       recv(worker->socket, &(char){ 0 }, 1, MSG_DONTWAIT | MSG_PEEK) > 0 &&
	       receive(worker))
		;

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

static struct worker *worker_new(struct pool *pool, struct err *e)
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

/* A path walk never waits for a FUSE daemon, so only a request to it would get stuck as well. */
static bool blocks(const struct task *stuck, const struct task *task)
{
	enum job_kind kind = task->job.kind;

	if (strcmp(stuck->volume, task->volume) != 0)
		return false;
	return stuck->job.kind != JOB_PROBE || !stuck->job.probes_fuse || kind == JOB_PROBE ||
	       kind == JOB_OWN || kind == JOB_DETACH_DEAD || kind == JOB_OVERMOUNT ||
	       kind == JOB_HEAL_HOLDER;
}

/* Returns whether the task now belongs to a worker. */
static bool start(struct pool *pool, struct task *task)
{
	struct job_result failure = { .status = JOB_FAILED };
	struct worker *worker, *idle = NULL;

	LIST_FOREACH(worker, &pool->workers, entry) {
		if (worker->state == WORKER_STUCK && worker->task && blocks(worker->task, task)) {
			notify_failure(task, JOB_HUNG, "must wait for earlier work that hangs");
			return false;
		}
		if (worker->state == WORKER_IDLE && !idle)
			idle = worker;
	}
	if (task->interrupted) {
		notify_failure(task, JOB_FAILED, "was stopped before it began");
		return false;
	}
	worker = idle ? idle : worker_new(pool, &failure.err);
	if (!worker) {
		task->notify(task->arg, &failure);
		return false;
	}
	worker->task = task;
	worker->slot = class_of(task);
	task->worker = worker;
	enter(worker, WORKER_BUSY, SLOW_MS);
	set_deadline(task, task->job.kind == JOB_OWN ? pool->limits.stall_ms : pool->limits.job_ms);
	if (send(worker->socket, &task->job, sizeof task->job, MSG_NOSIGNAL | MSG_DONTWAIT) < 0)
		stop_worker(worker);
	return true;
}

static void on_dispatch(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct pool *pool = arg;
	struct task *task;

	for (int c = 0; c < CLASS_COUNT; c++)
		while (pool->busy[c] < SLOTS && (task = TAILQ_FIRST(&pool->waiting[c]))) {
			TAILQ_REMOVE(&pool->waiting[c], task, entry);
			if (!start(pool, task))
				free(task);
		}
}

struct task *pool_submit(struct pool *pool, const char *volume, const struct job *job,
			 task_fn *notify, void *arg)
{
	size_t size = strlen(volume) + 1;
	struct task *task = malloc(sizeof *task + size);

	if (!task)
		return NULL;
	*task = (struct task){ .pool = pool, .notify = notify, .arg = arg, .job = *job };
	memcpy(task->volume, volume, size);
	TAILQ_INSERT_TAIL(&pool->waiting[class_of(task)], task, entry);
	event_active(pool->dispatch, 0, 0);
	return task;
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
	if (pool->dispatch)
		return pool;
	free(pool);
	return NULL;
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
			free(task);
		}
	event_free(pool->dispatch);
	free(pool);
}
