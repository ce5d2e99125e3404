/* worker.h: private to the pool. One worker process as the supervisor sees it: its start, its task,
 * its deadlines and its end. pool.c decides which task it gets. */
#pragma once

#include "supervisor/worker/pool.h"

enum {
	WORKER_IDLE_MS = 3000,
	WORKER_RETRY_MS = 1000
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

/* An idle one. NULL with the reason in pool->obstacle. */
struct worker *worker_new(struct pool *pool);
/* Frees its task too, and calls nothing back. */
void worker_free(struct worker *worker);
unsigned worker_count(const struct pool *pool, enum worker_state state);
/* The worker must be idle. It takes the task, which ends by its callback. */
void worker_assign(struct worker *worker, struct task *task, enum job_class slot);

/* Calls back with "work on PATH", followed by `why`. */
void task_fail(struct task *task, enum job_status status, const char *why);
/* Takes NULL. */
void task_free(struct task *task);
