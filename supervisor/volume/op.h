/* op.h: an operation is one piece of work on one volume, such as an orchestrator's call.
 *
 * Operations on a volume take turns, in order, and keep their turn until they end or park; volumes
 * run side by side. An operation runs
 * a sequence, which is a list of steps. A step may start one thing that takes time: another
 * sequence, a worker's job or a call to the plugin. It then returns where to go on once that has
 * ended, or -1 with op->err filled. Each sequence has a frame on the operation's stack, which holds
 * its state. What a step saves in the checkpoint is written before the next step (record.h).
 *
 * Every function that starts something returns STEP_NEXT or -1, so a step can return that. */
#pragma once

#include "proto/grpc/channel.h"
#include "supervisor/state/checkpoint/writer.h"
#include "supervisor/state/health.h"
#include "supervisor/volume/node.h"
#include "supervisor/volume/request/request.h"

struct op;

enum {
	STEP_NEXT,
	STEP_AGAIN,   /* this step once more */
	STEP_RESTART, /* the sequence's first step */
	STEP_DONE     /* the sequence has succeeded, as it has after its last step */
};

typedef int step_fn(struct op *op);

struct sequence {
	step_fn *steps[16]; /* at least the last must be NULL */
	/* Runs when a step, or a sequence that a step started, has failed, and returns in that
	 * step's place. Without it, the sequence fails. */
	step_fn *on_failure;
	void (*free_state)(void *state);
};

/* For a step that has started something, and is to go on elsewhere than at the next step. */
static inline int then(int started, int where)
{
	return started < 0 ? -1 : where;
}

/* A step that fails with the error that an earlier one has left in op->err. */
static inline int op_fail(struct op *op)
{
	(void)op;
	return -1;
}

/* The request that an operation is to deliver, if it has one. */
struct op_caller {
	struct request *request;
	struct volume_path *vpath;            /* that the request is for */
	const struct grpc_metadata *metadata; /* set for an orchestrator's call */
	bool adopted_staging;                 /* only because this request names it */
	bool had_directory;                   /* its path, before nssup repeated a teardown */
	bool delivered;
	char note[400];            /* what nssup adds to the plugin's error */
	struct grpc_reply *answer; /* the plugin's */
	bool relay;                /* a failure is told by that answer, not by op->err */
};

/* The last call to the plugin (call.h). */
struct op_call {
	const char *method;
	struct wire_buffer message;
	struct grpc_reply *reply;
	bool follows_abort;             /* the operation has cancelled another's call */
	struct plugin_call *unanswered; /* NULL once it has ended */
};

/* Owners embed it as their first member, and set what comes before the outcome. */
struct op {
	struct node *node;
	struct volume *volume;
	struct op_caller caller;
	struct wire_span secrets; /* a command's file, as secrets/file.h encodes it */
	bool secrets_win; /* the command names this volume, so even a plain file is for it */
	bool forced;
	bool only_inspects; /* it leaves the volume's last error alone */
	bool background;    /* a routine probe, which is no work and holds up no other volume's */

	/* The outcome. */
	bool failed;
	struct err err;
	bool unsettled;  /* a call that timed out may still take effect */
	bool unrecorded; /* the checkpoint has missed some of it */
	bool recovered;  /* something that was lost is back */

	unsigned healed_workloads; /* mounts, by workloads_search() */

	struct secrets_digest secrets_digest; /* of a plain file, after secrets_compare_file() */
	unsigned parks;                       /* how often it has given up its turn */
	struct op_call call;
	const struct job_result *result; /* for the one step after op_job(); else NULL */
	char *awaited_walk;              /* the target whose ownership it waits for */
	bool walk_failed;                /* that walk has left its error in `err` */

	/* Private. */
	TAILQ_ENTRY(op) entry;
	enum {
		OP_QUEUED,
		OP_RUNNING,
		OP_PARKED,
		OP_ANSWERED /* queued, with the answer to a call */
	} place;
	struct frame *frame;
	bool waiting, failing, ending, job_not_started;
	struct writer_wait records;
	bool awaits_records;
	void (*ended)(struct op *op);
	struct event *event;
};

/* Queues the operation. `ended` is called once, and frees it. On failure nothing is called, and an
 * unused volume is freed. */
int op_submit(struct op *op, const struct sequence *sequence, void (*ended)(struct op *op),
	      struct err *e);
/* Ends one that is waiting for its turn. False, and nothing is done, if it is running or has yet to
 * take in the answer to a call. */
bool op_withdraw(struct op *op);
/* For closing the node: ends them all as failed, with no further step. */
void op_discard_all(struct volume *volume);

/* Starts a sequence, with a copy of a struct as its state. */
#define op_run(op, sequence, ...) op_push(op, sequence, &(__VA_ARGS__), sizeof(__VA_ARGS__))
int op_push(struct op *op, const struct sequence *sequence, const void *state, size_t size);
/* The state of the running step's sequence. Take it before starting another. */
void *op_state(const struct op *op);

int op_sleep(struct op *op, int64_t delay_ms);
/* Waits, keeping the volume, until op_resume(). */
int op_suspend(struct op *op);
void op_resume(struct op *op);
/* Goes on now if it has the volume, and else as the next to have it. For the answer to a call. */
void op_continue(struct op *op);
/* Gives the volume to the next operation until op_unpark_all(). Of its pointers to paths, only
 * op->caller.vpath and pinned ones survive that. */
int op_park(struct op *op);
void op_unpark_all(struct volume *volume);

/* `job` needs no path of its own: it gets `path` followed by `below`. */
int op_job(struct op *op, struct job *job, const char *path, const char *below);
/* A step that fails as the job before it did. With no job before it, it does nothing. */
int op_check_job(struct op *op);

/* For a guard whose reason is in op->err: true if --guards warn waives it, which is then logged.
 * Only an orchestrator's call is ever let through. */
bool op_guard_waived(struct op *op);

/* Whether one in the volume's queue only inspects, and has yet to begin. */
bool op_inspection_is_queued(const struct volume *volume);

/* Whether one in the volume's queue is more than a routine probe. */
bool op_work_is_queued(const struct volume *volume);

/* Whether an operation that is not running points to the path, which must then not be freed. */
bool vpath_is_in_use(const struct op *running, const struct volume_path *vpath);

/* Frees a volume that is neither known nor busy. */
void volume_release(struct node *node, struct volume *volume);
