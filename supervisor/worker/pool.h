/* pool.h: runs jobs in worker processes, with deadlines.
 *
 * A worker whose job is slow leaves the pool, so hung volumes delay nobody for long, and probes
 * have slots of their own, routine ones apart from the rest. At its deadline a worker is killed. If
 * it does not die, its volume is stuck: its jobs that could hang end at once as JOB_HUNG until it
 * does. Idle workers exit, and an empty pool has no timer. Callbacks come from the event loop.
 *
 * While no worker can be started, jobs take turns with those that there are, and the pool tries
 * again each second. */
#pragma once

#include <event2/event.h>

#include "nsutil/mntns.h"
#include "supervisor/worker/children.h"
#include "supervisor/worker/job.h"

/* A filesystem that takes longer to answer counts as hung. */
enum {
	POOL_PROBE_MS = 1000
};

struct pool;
struct task;

struct pool_limits {
	int64_t job_ms;
	int64_t stall_ms; /* for JOB_OWN, which may take any time so long as it advances */
};

/* Borrows `children` and `ns`. NULL if memory has run out. */
struct pool *pool_new(struct event_base *base, struct children *children, const struct mntns *ns,
		      struct pool_limits limits);
/* Ends the workers and calls nothing back. Takes NULL. */
void pool_free(struct pool *pool);

/* Keeps one idle worker, so that work goes on when the node has no process or memory to give. */
void pool_keep_spare(struct pool *pool, bool keep);
/* Why the last worker could not be started. NULL if it could, or if `pool` is NULL. */
const char *pool_obstacle(const struct pool *pool);

/* Whether a worker that cannot be killed is still at a job of this kind for the volume. */
bool pool_is_stuck(const struct pool *pool, const char *volume, enum job_kind kind);

/* Gets JOB_RUNNING for each report of a walk's progress, then one other status, which ends the
 * task. */
typedef void task_fn(void *arg, const struct job_result *result);

/* Copies `volume` and `job`. NULL if memory or descriptors have run out. */
struct task *pool_submit(struct pool *pool, const char *volume, const struct job *job,
			 task_fn *notify, void *arg);

/* For JOB_BROKER, from the callback that brought the question. */
void task_answer(struct task *task, struct broker_answer answer);

/* Asks a walk to stop. The task still ends by its callback, within the limit for a job. */
void task_interrupt(struct task *task);
