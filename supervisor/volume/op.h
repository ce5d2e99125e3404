/* op.h: an operation is one piece of work on one volume, such as an orchestrator's call.
 *
 * A volume runs its operations one at a time, in order; volumes run side by side. An operation is a
 * chain of steps. Each step ends by handing control on, exactly once: to another step, or to one of
 * the functions here that names the next. Owners embed the struct as their first member. */
#pragma once

#include "proto/grpc/channel.h"
#include "supervisor/state/health.h"
#include "supervisor/volume/node.h"
#include "supervisor/volume/request/request.h"

struct op;
typedef void op_fn(struct op *op);

struct op {
	struct node *node;
	struct volume *volume;
	bool only_looks; /* it leaves the volume's last error alone */

	/* The outcome. With `relay`, the plugin's own `answer` stands for a failure. */
	bool failed, relay;
	struct err err;
	struct grpc_reply *answer;

	/* The caller's own request, if there is one, and the path that it is for. */
	struct request *request;
	struct volume_path *requested;
	bool adopted_staging;                 /* on this request's word alone */
	const struct grpc_metadata *metadata; /* set for an orchestrator's call */
	bool delivered;
	struct wire_span secrets; /* entries, for a path whose own are lost... */
	bool secrets_win;         /* ...or in place of them */

	/* Where it is heading (drive.h). op_fail() goes on at `arrived`. */
	struct volume_path *chain[LEVEL_COUNT], *unstaging;
	enum volume_state goal;
	op_fn *arrived, *unstaged, *converged;
	unsigned char attempts[ACTION_COUNT][LEVEL_COUNT];
	bool ignore_targets, forced;
	const struct volume_path *sole_vpath; /* if set, no other may be raised on the way */
	unsigned rounds;                      /* of managed_converge() */
	bool unsettled;                       /* a call that timed out may still take effect */
	bool recovered;                       /* something that was lost is back */

	/* The step in hand. */
	struct volume_path *vpath, *looked_at;
	enum phase phase_before;
	struct observation *before; /* the path as it was before the call */
	bool was_healthy;
	unsigned cursor;
	struct wire_buffer outgoing;
	struct grpc_reply *reply;        /* after op_call() */
	const struct job_result *result; /* after op_job(), until the step returns */
	char *dir_to_remove;
	char *awaited_walk; /* its target */
	op_fn *after_look, *after_dirs, *after_controller, *after_seal;
	op_fn *after_isolation;
	struct detour *detour; /* scratch.h */
	struct {
		bool repair, again;
		op_fn *next;
	} visit; /* recovery/workloads.h */

	/* Private. */
	TAILQ_ENTRY(op) entry;
	enum {
		OP_WAITING,
		OP_RUNNING,
		OP_PARKED
	} place;
	op_fn *next, *ended;
	struct event *event;
	struct grpc_invocation *invocation;
};

/* Queues an operation whose `node` and `volume` are set. `begin` runs when its turn comes; `ended`
 * after op_end(), and frees it. On failure nothing is called, and an unused volume is freed. */
int op_submit(struct op *op, op_fn *begin, op_fn *ended, struct err *e);

/* Lets go of the paths that it gave up, removes the directories made for them, and ends it. */
void op_end(struct op *op);
/* Ends one that waits for its turn or is parked. False, and nothing is done, if it is running. */
bool op_withdraw(struct op *op);

/* Gives the volume to the next operation until op_unpark_all(); `next` runs on its new turn. No
 * pointer to a path survives that. */
void op_park(struct op *op, op_fn *next);
void op_unpark_all(struct volume *volume);
/* For closing the node: ends them all as failed, with no further step. */
void op_discard_all(struct volume *volume);

/* Goes on at `next` from the event loop, after `delay_ms`. */
void op_later(struct op *op, int64_t delay_ms, op_fn *next);
/* Goes on with op->result. `job` needs no path of its own: it gets `path` followed by `below`. */
void op_job(struct op *op, struct job *job, const char *path, const char *below, op_fn *next);
/* Sends op->outgoing, within --call-timeout, and goes on with op->reply. */
void op_call(struct op *op, const char *method, const struct grpc_metadata *metadata, op_fn *next);

/* Goes on at op->arrived as failed, with op->err already filled. */
void op_fail(struct op *op);
#define op_fail_with(op, kind, ...) (err_fill(&(op)->err, kind, 0, __VA_ARGS__), op_fail(op))
#define op_fail_nomem(op) op_fail_with(op, ERR_INTERNAL, "out of memory")

/* For a guard whose reason is in op->err: true if --guards warn waives it, which is then logged.
 * Only an orchestrator's call is ever let through. */
bool op_guard_waived(struct op *op);

/* Fills op->err from a failed op->reply, with no secret or mount flag in it. */
void op_explain_reply(struct op *op, const char *method);
/* Keeps op->reply as the answer to the caller's own request. */
void op_keep_answer(struct op *op, bool relay_failure);
/* Whether the plugin may still be at work on the call, or never heard of it. */
bool reply_is_uncertain(const struct grpc_reply *reply);
/* Whether the plugin has certainly done nothing. */
bool reply_is_rejection(const struct grpc_reply *reply);

/* Whether one in the volume's queue only looks, and has yet to begin. */
bool op_look_is_waiting(const struct volume *volume);

/* Frees a volume that is neither known nor busy. */
void volume_release(struct node *node, struct volume *volume);
