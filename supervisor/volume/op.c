#include "supervisor/volume/op.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/advice.h"
#include "nsutil/clock.h"
#include "nsutil/fault.h"
#include "nsutil/log.h"
#include "nsutil/path.h"
#include "nsutil/secret.h"
#include "proto/csi.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/dirs.h"
#include "supervisor/volume/request/entries.h"
#include "supervisor/volume/request/redact.h"

static void on_event(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct op *op = arg;

	if (op->place == OP_WAITING) {
		op->place = OP_RUNNING;
		stop_work_begin(op->node->stop);
		if (stop_has_begun(op->node->stop) && !op->metadata) {
			op->failed = op->only_looks = true;
			err_fill(&op->err, ERR_PENDING, 0, "nssup is stopping");
			op->next = op_end;
		}
	}
	op->next(op);
}

void op_later(struct op *op, int64_t delay_ms, op_fn *next)
{
	struct timeval delay = clock_timeval(delay_ms);

	op->next = next;
	if (delay_ms == 0 || event_add(op->event, &delay) < 0)
		event_active(op->event, 0, 0);
}

static void enqueue(struct op *op, op_fn *next)
{
	op->place = OP_WAITING;
	op->next = next;
	TAILQ_INSERT_TAIL(&op->volume->queue, op, entry);
	if (TAILQ_FIRST(&op->volume->queue) == op)
		event_active(op->event, 0, 0);
}

static void dequeue(struct op *op)
{
	struct volume *volume = op->volume;
	bool was_first = TAILQ_FIRST(&volume->queue) == op;
	struct volume_path *vpath;

	TAILQ_REMOVE(op->place == OP_PARKED ? &volume->parked : &volume->queue, op, entry);
	event_del(op->event);
	if (op->place == OP_RUNNING) {
		stop_work_end(op->node->stop);
		TAILQ_FOREACH(vpath, &volume->paths, entry) {
			free(vpath->seen);
			vpath->seen = NULL;
		}
	}
	if (was_first && !TAILQ_EMPTY(&volume->queue))
		event_active(TAILQ_FIRST(&volume->queue)->event, 0, 0);
}

bool op_look_is_waiting(const struct volume *volume)
{
	const struct op *op;

	TAILQ_FOREACH(op, &volume->queue, entry)
		if (op->only_looks && op->place == OP_WAITING)
			return true;
	return false;
}

void volume_release(struct node *node, struct volume *volume)
{
	if (!volume_is_known(volume) && !volume_is_busy(volume))
		volume_free(&node->volumes, volume);
}

int op_submit(struct op *op, op_fn *begin, op_fn *ended, struct err *e)
{
	op->event = evtimer_new(op->node->base, on_event, op);
	if (!op->event) {
		volume_release(op->node, op->volume);
		return err_nomem(e);
	}
	op->ended = ended;
	op->arrived = op_end;
	enqueue(op, begin);
	return 0;
}

static void dispose(struct op *op)
{
	struct request *request = op->request;
	struct grpc_reply *answer = op->answer;

	dequeue(op);
	event_free(op->event);
	grpc_invocation_cancel(op->invocation);
	grpc_reply_free(op->reply);
	wire_buffer_free(&op->outgoing);
	free(op->before);
	free(op->detour);
	free(op->dir_to_remove);
	free(op->awaited_walk);
	op->ended(op);
	request_free(request);
	grpc_reply_free(answer);
}

static void dispose_and_release(struct op *op)
{
	struct node *node = op->node;
	struct volume *volume = op->volume;

	dispose(op);
	if (node->volume_left)
		node->volume_left(node->volume_left_arg, volume);
	volume_release(node, volume);
}

static void release_paths(struct op *op)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (!vpath_is_known(vpath)) {
			char path[PATH_MAX];

			snprintf(path, sizeof path, "%s", vpath->path);
			vpath_free(&op->node->volumes, vpath);
			if (op->node->volumes.store)
				dirs_remove(op, path, release_paths);
			else
				op_later(op, 0, release_paths);
			return;
		}
	dispose_and_release(op);
}

void op_end(struct op *op)
{
	struct volume *volume = op->volume;
	const char *error = op->failed ? op->err.msg : NULL;
	bool same = error && volume->last_error ? strcmp(error, volume->last_error) == 0
						: error == volume->last_error;

	if (!op->only_looks && !same) {
		volume_set_error(volume, error);
		volume->unsaved = true;
	}
	/* Worth no sync, and none of the space that is kept for teardown. */
	if (!op->only_looks && volume->unsaved)
		checkpoint_save_volume(&op->node->volumes, volume,
				       STORE_LAZY | (volume_is_known(volume) ? 0 : STORE_TEARDOWN),
				       &(struct err){ 0 });
	release_paths(op);
}

bool op_withdraw(struct op *op)
{
	if (op->place == OP_RUNNING)
		return false;
	dispose_and_release(op);
	return true;
}

void op_park(struct op *op, op_fn *next)
{
	dequeue(op);
	op->place = OP_PARKED;
	op->next = next;
	op->vpath = op->requested = op->chain[LEVEL_STAGE] = op->chain[LEVEL_PUBLISH] = NULL;
	TAILQ_INSERT_TAIL(&op->volume->parked, op, entry);
}

void op_unpark_all(struct volume *volume)
{
	for (struct op *op; (op = TAILQ_FIRST(&volume->parked));) {
		TAILQ_REMOVE(&volume->parked, op, entry);
		enqueue(op, op->next);
	}
}

void op_discard_all(struct volume *volume)
{
	op_unpark_all(volume);
	for (struct op *op; (op = TAILQ_FIRST(&volume->queue));) {
		op->failed = true;
		op->relay = false;
		err_fill(&op->err, ERR_PENDING, 0, "nssup is stopping");
		dispose(op);
	}
}

void op_fail(struct op *op)
{
	op->failed = true;
	advice_add(&op->err);
	op_later(op, 0, op->arrived);
}

bool op_guard_waived(struct op *op)
{
	if (op->node->settings->guards != GUARDS_WARN || !op->metadata)
		return false;
	log_warn("volume '%s': going on because of --guards warn: %s", volume_label(op->volume),
		 op->err.msg);
	return true;
}

static void on_job(void *arg, const struct job_result *result)
{
	struct op *op = arg;

	op->volume->has_worker = false;
	op->result = result;
	op->next(op);
}

void op_job(struct op *op, struct job *job, const char *path, const char *below, op_fn *next)
{
	struct job_result failure = { .status = JOB_FAILED };

	op->next = next;
	op->volume->has_worker = true;
	if (snprintf(job->path, sizeof job->path, "%s%s", path, below) >= PATH_MAX)
		err_fill(&failure.err, ERR_INVALID, ENAMETOOLONG, "cannot work beneath '%s'", path);
	else if (pool_submit(op->node->pool, volume_label(op->volume), job, on_job, op))
		return;
	else
		(void)err_nomem(&failure.err);
	on_job(op, &failure);
}

static void on_reply(struct grpc_reply *reply, void *arg)
{
	struct op *op = arg;

	op->invocation = NULL;
	op->reply = reply;
	CRASH_POINT("call.after");
	if (reply->from_peer && reply->code != GRPC_OK && op->node->call_failed)
		op->node->call_failed(op->node->call_failed_arg);
	op->next(op);
}

void op_call(struct op *op, const char *method, const struct grpc_metadata *metadata, op_fn *next)
{
	struct node *node = op->node;

	grpc_reply_free(op->reply);
	op->reply = NULL;
	if (!node_has_plugin(node)) {
		op_fail_with(op, ERR_PLUGIN_DOWN, "the plugin is not ready: %s",
			     node->link ? link_obstacle(node->link) : "there is none");
		return;
	}
	log_debug("volume '%s': calling %s", volume_label(op->volume), path_last_name(method));
	CRASH_POINT("call.before");
	op->next = next;
	if (!op->outgoing.failed)
		op->invocation = grpc_invoke(link_channel(node->link), method, metadata,
					     wire_buffer_span(&op->outgoing),
					     node->settings->call_timeout_ms, on_reply, op);
	if (!op->invocation)
		op_fail_nomem(op);
}

void op_keep_answer(struct op *op, bool relay_failure)
{
	op->delivered = true;
	op->relay = relay_failure && op->reply->code != GRPC_OK && op->reply->from_peer;
	grpc_reply_free(op->answer);
	op->answer = op->reply;
	op->reply = NULL;
}

bool reply_is_uncertain(const struct grpc_reply *reply)
{
	return !reply->from_peer || reply->code == GRPC_CANCELLED ||
	       reply->code == GRPC_DEADLINE_EXCEEDED || reply->code == GRPC_UNAVAILABLE ||
	       reply->code == GRPC_RESOURCE_EXHAUSTED || reply->code == GRPC_ABORTED;
}

bool reply_is_rejection(const struct grpc_reply *reply)
{
	if (!reply->from_peer)
		return !reply->reached_peer;
	return !reply_is_uncertain(reply) && reply->code != GRPC_OK &&
	       reply->code != GRPC_UNKNOWN && reply->code != GRPC_INTERNAL &&
	       reply->code != GRPC_DATA_LOSS;
}

static char *redacted_text(const struct op *op, const char *method)
{
	struct redaction text = { op->reply->text, strdup(op->reply->text) };
	struct wire_span sent = wire_buffer_span(&op->outgoing);

	if (!text.masked)
		return NULL;
	redact_volume(text, op->volume);
	redact_map(text, op->secrets, ENTRIES_FIELD);
	redact_map(text, wire_buffer_span(&op->node->secrets), ENTRIES_FIELD);
	for (enum level level = 0; level < LEVEL_COUNT; level++)
		if (strcmp(method, request_layouts[level].setup_method) == 0)
			redact_request(text, level, sent);
	if (strcmp(method, CSI_NODE_EXPAND_VOLUME) == 0)
		redact_expand(text, sent);
	return text.masked;
}

void op_explain_reply(struct op *op, const char *method)
{
	const struct grpc_reply *reply = op->reply;
	char *text = redacted_text(op, method);

	if (reply->from_peer)
		err_fill(&op->err, reply_is_uncertain(reply) ? ERR_PENDING : ERR_STATE, 0,
			 "the plugin answered %s with %s: %s", path_last_name(method),
			 grpc_code_name(reply->code), text ? text : "");
	else if (reply->code == GRPC_DEADLINE_EXCEEDED)
		err_fill(&op->err, ERR_PENDING, 0,
			 "%s was cancelled after --call-timeout, and its outcome is uncertain",
			 path_last_name(method));
	else
		err_fill(&op->err, ERR_PLUGIN_DOWN, 0, "%s got no answer: %s",
			 path_last_name(method), text ? text : "");
	secret_free(text);
}
