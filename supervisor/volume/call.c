#include "supervisor/volume/call.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "nsutil/fault.h"
#include "nsutil/log.h"
#include "nsutil/path.h"
#include "nsutil/secret.h"
#include "nsutil/text.h"
#include "policy/helpers.h"
#include "proto/csi.h"
#include "proto/grpc/events.h"
#include "supervisor/volume/check.h"
#include "supervisor/volume/request/entries.h"
#include "supervisor/volume/request/redact.h"

enum {
	QUICK_MS = 1000,
	HUNG_MS = 120000 /* when kubelet gives up */
};

struct plugin_call {
	struct op *op;
	const struct grpc_metadata *metadata;
	struct volume_path *busy[2]; /* the call's path, and the one that the caller has named */
	bool may_park;
	unsigned parks_before;
	bool overlaps; /* it was sent while another was unanswered */
	struct grpc_invocation *invocation;
	struct event *slow;
	int64_t sent_ms;
	bool hung;
};

bool vpath_is_busy(const struct op *op, const struct volume_path *vpath)
{
	return vpath && vpath->work.calling && vpath->work.calling != op;
}

/* Runs twice: when the call is no longer quick, and when it counts as hung. */
static void on_slow(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct plugin_call *s = arg;
	struct op *op = s->op;
	int64_t left =
		s->sent_ms + MIN(HUNG_MS, op->node->settings->call_timeout_ms / 2) - clock_now_ms();

	if (s->may_park && op->place == OP_RUNNING)
		op_park(op);
	if (left > 0) {
		timer_start(s->slow, left);
		return;
	}
	s->hung = true;
	op->volume->hung_calls++;
	log_warn(
		"volume '%s': %s hangs; 'nssup recover --force' with the volume's name gives it up",
		volume_label(op->volume), path_last_name(op->call.method));
}

static void end_invocation(struct plugin_call *s)
{
	s->invocation = NULL;
	s->op->call.unanswered = NULL;
	s->op->volume->hung_calls -= s->hung;
	s->op->volume->calls--;
	stop_work_end(s->op->node->stop);
	event_release(&s->slow);
}

static void on_reply(struct grpc_reply *reply, void *arg)
{
	struct plugin_call *s = arg;
	struct op *op = s->op;

	end_invocation(s);
	op->call.reply = reply;
	if (s->busy[0] && !reply_is_uncertain(reply))
		open_calls_remove(op->node->open_calls, s->busy[0]->path);
	CRASH_POINT("call.after");
	if (reply->from_peer && reply->code != GRPC_OK)
		node_notify(op->node, NODE_CALL_FAILED, op->volume);
	op_continue(op);
}

/* A plugin whose call has been cancelled may still hold its lock, and keep the next one waiting. */
static int64_t timeout_ms(const struct op *op)
{
	const struct settings *settings = op->node->settings;
	bool is_teardown = strcmp(op->call.method, CSI_NODE_UNPUBLISH_VOLUME) == 0 ||
			   strcmp(op->call.method, CSI_NODE_UNSTAGE_VOLUME) == 0;

	return op->call.follows_abort && is_teardown
		       ? MIN(settings->worker_timeout_ms, settings->call_timeout_ms)
		       : settings->call_timeout_ms;
}

/* A helper of a plugin that has died may still be at work there. */
static int claim_path(struct op *op, const char *path)
{
	struct open_calls *calls = op->node->open_calls;

	if (!op->forced && open_calls_check(calls, path, &op->err) < 0 && !op_guard_waived(op))
		return -1;
	return open_calls_add(calls, path, &op->err);
}

static int send_call(struct op *op)
{
	struct plugin_call *s = op_state(op);
	struct node *node = op->node;

	if (s->overlaps && op->volume->calls > 0)
		return then(op_park(op), STEP_AGAIN);
	grpc_reply_free(op->call.reply);
	op->call.reply = NULL;
	if (!node_has_plugin(node))
		return err_set(&op->err, ERR_PLUGIN_DOWN, 0, "the plugin is not ready: %s",
			       node->link ? link_obstacle(node->link) : "there is none");
	if (s->busy[0] && claim_path(op, s->busy[0]->path) < 0)
		return -1;
	log_debug("volume '%s': calling %s", volume_label(op->volume),
		  path_last_name(op->call.method));
	CRASH_POINT("call.before");
	if (op->call.message.failed || !(s->slow = evtimer_new(node->base, on_slow, s)) ||
	    !(s->invocation = grpc_invoke(link_channel(node->link), op->call.method, s->metadata,
					  wire_buffer_span(&op->call.message), timeout_ms(op),
					  on_reply, s)))
		return err_nomem(&op->err);
	s->overlaps = op->volume->calls++ > 0;
	op->call.unanswered = s;
	s->sent_ms = clock_now_ms();
	s->hung = false;
	stop_work_begin(node->stop);
	/* Where one call hangs, many may: they must not each take their time. */
	timer_start(s->slow, s->overlaps ? 0 : QUICK_MS);
	return op_suspend(op);
}

static int repeat_if_aborted(struct op *op)
{
	struct plugin_call *s = op_state(op);

	return s->overlaps && op->call.reply->code == GRPC_ABORTED ? STEP_RESTART : STEP_NEXT;
}

static void call_free(void *state)
{
	struct plugin_call *s = state;

	if (s->invocation) {
		grpc_invocation_cancel(s->invocation);
		end_invocation(s);
	}
	event_release(&s->slow);
	for (size_t i = 0; i < ARRAY_SIZE(s->busy); i++)
		if (s->busy[i])
			s->busy[i]->work.calling = NULL;
	if (s->op->parks != s->parks_before)
		op_unpark_all(s->op->volume);
}

static int start(struct op *op, const char *method, struct plugin_call call)
{
	static const struct sequence calling = { { send_call, repeat_if_aborted },
						 .free_state = call_free };

	op->call.method = method;
	call.op = op;
	call.parks_before = op->parks;
	if (op_run(op, &calling, call) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(call.busy); i++)
		if (call.busy[i])
			call.busy[i]->work.calling = op;
	return STEP_NEXT;
}

int call_plugin(struct op *op, const char *method, const struct grpc_metadata *metadata,
		struct volume_path *vpath)
{
	struct volume_path *named =
		vpath && vpath->kind != VPATH_SCRATCH && !vpath_is_busy(op, op->caller.vpath)
			? op->caller.vpath
			: NULL;

	return start(op, method,
		     (struct plugin_call){
			     .metadata = metadata, .busy = { vpath, named }, .may_park = true });
}

int call_controller(struct op *op, const char *method)
{
	return start(op, method, (struct plugin_call){ .may_park = false });
}

/* The volume's unanswered calls: with NULL the first, else the one after `last`. */
static const struct plugin_call *next_call(const struct volume *volume,
					   const struct plugin_call *last)
{
	const struct op *op = TAILQ_FIRST(&volume->queue);

	/* Of those in the queue, only the one that is running can have any. */
	if (!last && op && op->call.unanswered)
		return op->call.unanswered;
	op = last && last->op->place == OP_PARKED ? TAILQ_NEXT(last->op, entry)
						  : TAILQ_FIRST(&volume->parked);
	while (op && !op->call.unanswered)
		op = TAILQ_NEXT(op, entry);
	return op ? op->call.unanswered : NULL;
}

void calls_list(const struct volume *volume,
		void (*tell)(void *arg, const struct pending_call *call), void *arg)
{
	for (const struct plugin_call *s = NULL; (s = next_call(volume, s));) {
		const char *path = s->busy[0] ? s->busy[0]->path : NULL;
		int64_t age_ms = clock_now_ms() - s->sent_ms;
		struct helper helper;

		if (age_ms < QUICK_MS && !s->hung)
			continue;

		bool waits = path && open_calls_find_helper(s->op->node->open_calls, path, &helper);
		tell(arg, &(struct pending_call){ path_last_name(s->op->call.method), path,
						  waits ? &helper : NULL, age_ms / 1000, s->hung });
	}
}

void calls_abort(const struct volume *volume)
{
	for (const struct plugin_call *s = NULL; (s = next_call(volume, s));)
		grpc_invocation_abort(s->invocation, "it was cancelled by 'nssup recover --force'");
}

/* For a call that has timed out, or met the plugin's lock: who has that, and what to do. */
static const char *explain_wait(const struct op *op, char *text, size_t size)
{
	const struct grpc_reply *reply = op->call.reply;
	const struct volume_path *vpath;
	struct helper helper;

	if (reply->code != GRPC_ABORTED && reply->code != GRPC_DEADLINE_EXCEEDED)
		return NULL;
	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (open_calls_find_helper(op->node->open_calls, vpath->path, &helper)) {
			snprintf(text, size,
				 "the plugin is waiting for its helper %s (process %d); let that "
				 "finish if it is checking or formatting a disk, and else end it",
				 helper.name, helper.pid);
			return text;
		}
	/* One such answer may be chance, or a lock that the plugin's controller holds. */
	if (reply->code != GRPC_ABORTED || !op->node->open_calls || !op->volume->last_error ||
	    !strstr(op->volume->last_error, grpc_code_name(GRPC_ABORTED)))
		return NULL;
	return "if this goes on, the plugin has leaked a lock, which 'nssup recover "
	       "--restart-plugin' clears";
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

static char *redacted_text(const struct op *op)
{
	struct redaction text = { op->call.reply->text, strdup(op->call.reply->text) };
	struct wire_span sent = wire_buffer_span(&op->call.message);

	if (!text.masked)
		return NULL;
	redact_volume(text, op->volume);
	redact_map(text, op->secrets, ENTRIES_FIELD);
	redact_map(text, wire_buffer_span(&op->node->secrets), ENTRIES_FIELD);
	for (enum level level = 0; level < LEVEL_COUNT; level++)
		if (strcmp(op->call.method, request_layouts[level].setup_method) == 0)
			redact_request(text, level, sent);
	if (strcmp(op->call.method, CSI_NODE_EXPAND_VOLUME) == 0)
		redact_expand(text, sent);
	return text_join_lines(text.masked);
}

int reply_check(struct op *op)
{
	const struct grpc_reply *reply = op->call.reply;
	const char *method = path_last_name(op->call.method);

	if (reply->code == GRPC_OK)
		return STEP_NEXT;

	AUTO_SECRET char *text = redacted_text(op);
	if (reply->from_peer)
		err_fill(&op->err, reply_is_uncertain(reply) ? ERR_PENDING : ERR_STATE, 0,
			 "the plugin answered %s with %s: %s", method, grpc_code_name(reply->code),
			 text ? text : "");
	else if (reply->code == GRPC_DEADLINE_EXCEEDED)
		err_fill(&op->err, ERR_PENDING, 0,
			 "%s was cancelled after --call-timeout, and its outcome is uncertain",
			 method);
	else
		err_fill(&op->err, ERR_PLUGIN_DOWN, 0, "%s got no answer: %s", method,
			 text ? text : "");

	char wait[sizeof op->caller.note];
	char lack[HELPER_HINT_SIZE];
	const char *hint = helpers_explain(lack, reply->text, op->node->plugin_capabilities) ?: check_explain_failure(op) ?: explain_wait(op, wait, sizeof wait);
	if (!hint)
		return -1;
	snprintf(op->caller.note, sizeof op->caller.note, "%s", hint);
	return err_hint(&op->err, "%s", hint);
}

void reply_keep_for_caller(struct op *op, bool relay_failure)
{
	struct grpc_reply *reply = op->call.reply;

	op->caller.delivered = true;
	op->caller.relay = relay_failure && reply->code != GRPC_OK && reply->from_peer;
	grpc_reply_free(op->caller.answer);
	op->caller.answer = reply;
	op->call.reply = NULL;
}
