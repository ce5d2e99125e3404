#include "supervisor/worker/worker.h"

#include <signal.h>
#include <sys/socket.h>

#include "nsutil/child.h"
#include "nsutil/clock.h"
#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "proto/grpc/events.h"

enum {
	SLOW_MS = 100,
	BACKGROUND_SLOW_MS = 25, /* many may hang at once, and each holds its volume's turn */
	DYING_MS = 1000
};

void task_free(struct task *task)
{
	if (task)
		fd_list_close(&task->job.fds);
	free(task);
}

unsigned worker_count(const struct pool *pool, enum worker_state state)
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
		timer_start(pool->retry, WORKER_RETRY_MS);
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

void worker_free(struct worker *worker)
{
	LIST_REMOVE(worker, entry);
	children_unwatch(&worker->watch);
	event_release(&worker->readable);
	event_release(&worker->timer);
	fd_close(&worker->socket);
	task_free(worker->task);
	free(worker);
}

void task_fail(struct task *task, enum job_status status, const char *why)
{
	struct job_result result = { .status = status };

	err_fill(&result.err, ERR_PENDING, 0, "work on '%s' %s", task->job.path, why);
	task->notify(task->arg, &result);
}

static void notify_lost(struct task *task)
{
	task->worker = NULL;
	if (task->timed_out)
		task_fail(task, JOB_HUNG, "hangs");
	else
		task_fail(task, JOB_FAILED, "ended with the death of its worker");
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
	enter(worker, WORKER_IDLE, WORKER_IDLE_MS);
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
		if (!worker->pool->keeps_spare || worker_count(worker->pool, WORKER_IDLE) > 1)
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

struct worker *worker_new(struct pool *pool)
{
	struct err e;
	struct worker *worker = spawn_worker(pool, &e);

	if (worker)
		enter(worker, WORKER_IDLE, WORKER_IDLE_MS);
	else
		note_failed_start(pool, &e);
	return worker;
}

void worker_assign(struct worker *worker, struct task *task, enum job_class slot)
{
	const struct pool_limits *limits = &worker->pool->limits;

	worker->task = task;
	worker->slot = slot;
	task->worker = worker;
	enter(worker, WORKER_BUSY,
	      worker->slot == CLASS_BACKGROUND_PROBE ? BACKGROUND_SLOW_MS : SLOW_MS);
	set_deadline(task, task->job.kind == JOB_OWN ? limits->stall_ms : limits->job_ms);
	if (fd_send_list(worker->socket, &task->job, sizeof task->job, &task->job.fds) < 0)
		stop_worker(worker);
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
