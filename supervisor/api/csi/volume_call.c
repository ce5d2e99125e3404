#include "supervisor/api/csi/volume_call.h"

#include <inttypes.h>
#include <string.h>

#include "nsutil/fault.h"
#include "nsutil/log.h"
#include "nsutil/path.h"
#include "proto/grpc/events.h"
#include "supervisor/api/csi/quirks.h"
#include "supervisor/volume/walk.h"

static const char *verb_of(const struct call_kind *kind)
{
	if (kind->level == LEVEL_ATTACH)
		return "expand";
	return kind->is_setup ? request_layouts[kind->level].setup_verb
			      : request_layouts[kind->level].teardown_verb;
}

static void volume_call_free(struct volume_call *vc)
{
	event_release(&vc->not_yet);
	grpc_metadata_free(&vc->metadata);
	free(vc->path);
	free(vc->staging_path);
	free(vc);
}

static void answer(struct volume_call *vc)
{
	struct op *op = &vc->op;

	CRASH_POINT("answer.before");
	quirks_note_answer(vc, true);
	if (op->failed && op->caller.relay && *op->caller.note) {
		grpc_call_fail(vc->call, op->caller.answer->code, "%s; nssup: %s",
			       op->caller.answer->text, op->caller.note);
	} else if (op->caller.answer &&
		   (op->failed ? op->caller.relay : op->caller.answer->code == GRPC_OK)) {
		grpc_call_reply(vc->call, op->caller.answer);
	} else if (!op->failed) {
		grpc_call_respond(vc->call, WIRE_SPAN(NULL, 0));
	} else {
		/* To kubelet INTERNAL means that nothing is mounted, which nssup cannot promise. */
		if (op->err.kind == ERR_INTERNAL)
			op->err.kind = ERR_PENDING;
		grpc_call_fail_err(vc->call, &op->err);
	}
}

static void ended(struct op *op)
{
	struct volume_call *vc = (struct volume_call *)op;

	if (op->failed) {
		err_prepend(&op->err, "cannot %s volume '%.200s'", verb_of(vc->route->kind),
			    volume_label(op->volume));
		log_warn("%s", op->err.msg);
	} else if (op->recovered) {
		recovery_revisit(vc->route->recovery, op->volume);
	}
	if (op->unsettled)
		recovery_after_call_timeout(vc->route->recovery, op->volume);
	if (vc->call)
		answer(vc);
	recovery_after_call(vc->route->recovery);
	volume_call_free(vc);
}

/* What has reached the plugin goes on, so that nssup hears the result. */
static void lose_caller(struct volume_call *vc)
{
	struct op *op = &vc->op;
	bool starts_a_later_walk = op->awaited_walk && !walk_is_on(op->volume, op->awaited_walk);

	vc->call = NULL;
	quirks_note_answer(vc, false);
	if (!starts_a_later_walk)
		op_withdraw(op);
}

static void on_gone(struct grpc_call *call, void *arg)
{
	(void)call;
	lose_caller(arg);
}

static void on_not_yet(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct volume_call *vc = arg;
	const struct own_counts *counts = walk_progress(vc->op.volume, vc->path);

	if (!vc->call || !vc->op.volume->walk)
		return;
	grpc_call_fail(vc->call, GRPC_UNAVAILABLE,
		       "ownership of volume '%.200s' is still being applied: %" PRIu64
		       " entries seen and %" PRIu64 " changed so far; try again",
		       volume_label(vc->op.volume), counts ? counts->seen : 0,
		       counts ? counts->changed : 0);
	lose_caller(vc);
}

void answer_before_deadline(struct volume_call *vc)
{
	int64_t left = vc->call ? grpc_call_remaining_ms(vc->call) : GRPC_NO_TIMEOUT;

	if (left == GRPC_NO_TIMEOUT)
		return;
	event_release(&vc->not_yet);
	vc->not_yet = evtimer_new(vc->op.node->base, on_not_yet, vc);
	if (vc->not_yet)
		timer_start(vc->not_yet, left > 3000 ? left - 1000 : left * 2 / 3);
}

static int resolve_path(const struct node *node, enum level level, struct wire_span given,
			char **resolved, struct err *e)
{
	char path[PATH_MAX];

	if (node_match_path(node, level, given, path, e) < 0)
		return -1;
	*resolved = strdup(path);
	return *resolved ? 0 : err_nomem(e);
}

static int resolve_staging_path(struct volume_call *vc, struct err *e)
{
	struct wire_span given = vc->op.caller.request->staging_path;

	if (given.size == 0)
		return 0;
	if (resolve_path(vc->op.node, LEVEL_STAGE, given, &vc->staging_path, e) < 0)
		return -1;
	if (strcmp(vc->path, vc->staging_path) == 0)
		return err_set(e, ERR_INVALID, 0, "the target '%s' is its own staging path",
			       vc->path);
	return 0;
}

/* Leaves vc->path NULL for a call that is to pass untracked. */
static int resolve_paths(struct volume_call *vc, struct err *e)
{
	const struct request *request = vc->op.caller.request;
	const struct node *node = vc->op.node;

	if (resolve_path(node, request->level, request->path, &vc->path, e) == 0 &&
	    resolve_staging_path(vc, e) == 0)
		return 0;
	free(vc->path);
	vc->path = NULL;
	if (e->kind != ERR_INVALID)
		return -1;
	if (!request->is_setup) {
		/* It may have been recorded under roots that have changed since. */
		char clean[PATH_MAX];

		if (path_clean(clean, (const char *)request->path.data, request->path.size, e) ==
			    0 &&
		    vpath_find(&node->volumes, clean) && !(vc->path = strdup(clean)))
			return err_nomem(e);
		return 0;
	}
	if (node->settings->guards == GUARDS_ENFORCE)
		return -1;
	log_warn("going on because of --guards warn: %s", e->msg);
	return 0;
}

/* Returns 1 if the call is queued, 0 if it is for the plugin alone to judge, or -1. */
static int submit(struct volume_call *vc, struct wire_span message, struct err *e)
{
	const struct call_kind *kind = vc->route->kind;
	struct op *op = &vc->op;
	struct volume_table *volumes = &op->node->volumes;
	struct wire_span id_bytes = wire_find(message, REQUEST_ID);

	if (kind->level == LEVEL_ATTACH) {
		wire_append(&op->call.message, message.data, message.size);
		quirks_complete_expand(op);
	} else if (!(op->caller.request =
			     request_new(kind->level, kind->is_setup, message, op->node->settings,
					 link_facts(op->node->link), e))) {
		return -1;
	}
	if (quirks_complete_request(vc, message, e) < 0)
		return -1;
	if (id_bytes.size == 0 || (op->caller.request && !op->caller.request->complete))
		return 0;
	if (id_bytes.size > REQUEST_ID_MAX || memchr(id_bytes.data, '\0', id_bytes.size))
		return kind->is_setup ? err_set(e, ERR_INVALID, 0,
						"the volume id holds a NUL, or more than %d bytes",
						REQUEST_ID_MAX)
				      : 0;
	if (op->caller.request && resolve_paths(vc, e) < 0)
		return -1;

	AUTO_FREE char *id = strndup((const char *)id_bytes.data, id_bytes.size);
	if (!id || grpc_metadata_copy(&vc->metadata, grpc_call_metadata(vc->call)) < 0)
		return err_nomem(e);
	op->caller.metadata = &vc->metadata;
	op->volume = volume_by_id(volumes, id);
	if (!op->volume && !(op->volume = volume_new(volumes, id, NULL)))
		return err_nomem(e);
	return op_submit(op, vc->path ? kind->sequence : &passing_call, ended, e) < 0 ? -1 : 1;
}

void handle_volume_call(struct grpc_call *call, struct wire_span message, void *arg)
{
	const struct call_route *route = arg;
	struct volume_call *vc = calloc(1, sizeof *vc);
	struct err e;

	if (!vc) {
		grpc_call_fail(call, GRPC_UNAVAILABLE, "out of memory");
		return;
	}
	vc->op.node = route->node;
	vc->route = route;
	vc->call = call;

	int queued = submit(vc, message, &e);
	if (queued > 0) {
		grpc_call_watch(call, on_gone, vc);
		return;
	}
	if (queued == 0) {
		if (vc->op.caller.request)
			message = wire_buffer_span(&vc->op.caller.request->message);
		pass_message(route->node, call, message, NULL);
	} else {
		log_warn("refusing to %s: %s", verb_of(route->kind), e.msg);
		grpc_call_fail_err(call, &e);
	}
	request_free(vc->op.caller.request);
	wire_buffer_free(&vc->op.call.message);
	volume_call_free(vc);
}
