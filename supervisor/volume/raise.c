#include "supervisor/volume/steps.h"

#include "nsutil/log.h"
#include "supervisor/checkpoint/checkpoint.h"
#include "supervisor/volume/dirs.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/entries.h"
#include "supervisor/volume/look.h"
#include "supervisor/volume/seal.h"

bool site_has_secrets(const struct node *node, const struct site *site, struct wire_span offered)
{
	return !site->traits.had_secrets || site->secret_request.size > 0 || offered.size > 0 ||
	       node->secrets.size > 0;
}

/* An orchestrator's publish needs the staging path back, but only because a guard says so. */
static void fail_step(struct op *op)
{
	if (op->request && !drive_has_request(op, true) && op->site->established) {
		err_prepend(&op->err, "its mount at '%s' has gone and cannot be staged again",
			    op->site->path);
		if (op_guard_waived(op)) {
			op->lane[LEVEL_STAGE] = NULL;
			drive(op);
			return;
		}
	}
	op_fail(op);
}

static int compose_replay(struct op *op, const struct site *site)
{
	uint32_t field = request_layouts[site->level].secrets;
	struct wire_span offered = op->secrets;
	uint32_t offered_field = ENTRIES_FIELD;

	if (site->request.size == 0)
		return err_set(&op->err, ERR_STATE, 0, "nssup has never seen the request for it");
	if (site->secret_request.size > 0 && offered.size == 0)
		return wire_buffer_set(&op->outgoing, wire_buffer_span(&site->secret_request)) < 0
			       ? err_nomem(&op->err)
			       : 0;
	if (wire_buffer_set(&op->outgoing, wire_buffer_span(&site->request)) < 0)
		return err_nomem(&op->err);
	if (!site->traits.had_secrets)
		return 0;

	if (offered.size == 0)
		offered = wire_buffer_span(&op->node->secrets);
	if (offered.size == 0 && op->request) {
		/* Swarm and Nomad send the same secrets with a publish as with its stage. */
		offered = wire_buffer_span(&op->request->message);
		offered_field = request_layouts[op->request->level].secrets;
	}
	entries_copy(&op->outgoing, field, offered, offered_field);
	if (op->outgoing.size == site->request.size)
		return err_set(&op->err, ERR_STATE, 0,
			       "its secrets were lost when nssup stopped; stage it again, or run "
			       "'nssup recover --secrets FILE'");
	return 0;
}

static int compose(struct op *op, const struct site *site)
{
	if (!drive_has_request(op, true))
		return compose_replay(op, site);
	return wire_buffer_set(&op->outgoing, wire_buffer_span(&op->request->message)) < 0
		       ? err_nomem(&op->err)
		       : 0;
}

static int remember_request(struct op *op, struct site *site)
{
	AUTO_WIRE struct wire_buffer stripped = { 0 };

	if (request_without_secrets(&stripped, site->level, wire_buffer_span(&op->outgoing)) < 0)
		return err_nomem(&op->err);
	/* Go sends maps in random order, so a repeat rarely has the same bytes. */
	if (stripped.size != site->request.size || op->phase_before != PHASE_UP)
		site->volume->unsaved = true;
	if (site->traits.block != op->request->traits.block)
		site_forget_mounts(site);
	site->traits = op->request->traits;
	return wire_buffer_set(&site->request, wire_buffer_span(&stripped)) < 0
		       ? err_nomem(&op->err)
		       : 0;
}

static int remember_secrets(struct op *op, struct site *site)
{
	struct wire_span whole = wire_buffer_span(&op->outgoing);

	if (wire_buffer_set(&site->secret_request,
			    site->traits.had_secrets ? whole : WIRE_SPAN(NULL, 0)))
		return err_nomem(&op->err);
	return 0;
}

/* A target that is already there has had its one chance of a walk: a workload may be using it. */
static void plan_ownership(struct op *op, struct site *site)
{
	const struct request *request = op->request;
	bool repeated = site_is_live(site, &op->before->view) || site->daemon_died;

	if (!repeated) {
		site->wish = request->wish;
		if (own_wish_is_empty(&site->wish))
			site->ownership = OWNERSHIP_SETTLED;
		else if (site->ownership == OWNERSHIP_SETTLED)
			site->ownership = OWNERSHIP_PENDING;
	}
	if (!repeated && request->withheld)
		log_info("volume '%s': %s not applied at '%s': %s", volume_label(op->volume),
			 own_wish_is_empty(&site->wish) ? "ownership is" : "the group is",
			 site->path, request->withheld);
	else if (repeated && site->ownership == OWNERSHIP_SETTLED &&
		 !own_wish_is_empty(&request->wish))
		log_info("volume '%s': ownership is not applied at '%s': it is already published",
			 volume_label(op->volume), site->path);
}

static int record_intent(struct op *op, struct site *site)
{
	bool own = drive_has_request(op, true), wanted = site->wanted;

	if (own && site->level == LEVEL_PUBLISH)
		plan_ownership(op, site);
	/* A repeat of what holds changes no state, whatever comes of it. */
	if (site->phase == PHASE_UP && site_sight(site, &op->before->view) != SIGHT_MISSING &&
	    op->before->view.kind != PATH_ABSENT)
		return 0;
	if (own && !site->established &&
	    (remember_request(op, site) < 0 || remember_secrets(op, site) < 0))
		return -1;
	if (dirs_plan(op, site) < 0)
		return -1;
	site->phase = PHASE_RISING;
	site->wanted = true;
	if (checkpoint_save_volume(&op->node->ledger, op->volume, STORE_NEW_WORK, &op->err) == 0)
		return 0;
	site->phase = op->phase_before;
	site->wanted = wanted;
	return -1;
}

static void record_refusal(struct op *op, struct site *site)
{
	bool mounted = site->seen->view.count > 0, first = op->phase_before == PHASE_DOWN;

	op_explain_reply(op, request_layouts[site->level].raise_method, site->level);
	if (!site->established) {
		/* A mount that was there before the call is not this call's to undo. */
		if (first &&
		    (op->before->view.count > 0 || (reply_is_rejection(op->reply) && !mounted)))
			site_give_up(site);
		else if (!reply_is_uncertain(op->reply))
			site->wanted = false;
		checkpoint_note_volume(&op->node->ledger, op->volume, STORE_TEARDOWN);
	}
}

/* Plugins have answered OK and left a workload on the node's own disk. */
static int check_mounted(struct op *op, const struct site *site)
{
	const struct mount_view *view = &site->seen->view;
	const struct site *staging = op->lane[LEVEL_STAGE];
	bool bare = view->kind == PATH_ABSENT || view->kind == PATH_EMPTY_DIR;
	bool expected = site->mount_count > 0 || (site->level == LEVEL_PUBLISH && bare && staging &&
						  staging->mount_count > 0);

	if (view->count > 0 || !expected)
		return 0;
	err_fill(&op->err, ERR_PENDING, 0, "the plugin answered OK, but nothing is mounted at '%s'",
		 site->path);
	return op_guard_waived(op) ? 0 : -1;
}

static int record_success(struct op *op, struct site *site)
{
	if ((drive_has_request(op, true) && remember_request(op, site) < 0) ||
	    remember_secrets(op, site) < 0 || check_mounted(op, site) < 0)
		return -1;

	int changed = site_record_mounts(site, &site->seen->view, &op->err);
	if (changed < 0)
		return -1;
	if (site->phase != PHASE_UP) {
		log_info("volume '%s': %s at '%s'", volume_label(op->volume),
			 site->level == LEVEL_STAGE ? "staged" : "published", site->path);
		op->mended = op->mended || site->established;
		changed = 1;
	}
	site->phase = PHASE_UP;
	site->established = true;
	site->daemon_died = false;
	if (!changed && !op->volume->unsaved)
		return 0;
	return checkpoint_save_volume(&op->node->ledger, op->volume, STORE_NEW_WORK, &op->err);
}

/* Whether the call has put layers on a stack that served well enough. */
static bool find_excess(const struct op *op, const struct mount_stack *stack, struct job *job)
{
	const struct mount_stack *before = mount_view_find(&op->before->view, stack->below);

	if (before && stack->layers > before->layers && op->was_healthy)
		*job = (struct job){ .kind = JOB_PEEL_TO, .keep = before->layers };
	else if (stack->copies > 0)
		*job = (struct job){ .kind = JOB_PEEL_COPIES };
	else
		return false;
	return true;
}

static void succeeded(struct op *op)
{
	(record_success(op, op->site) == 0 ? drive : fail_step)(op);
}

static void answered(struct op *op);

static void peeled(struct op *op)
{
	if (op->result->status != JOB_DONE)
		log_warn("volume '%s': %s", volume_label(op->volume), op->result->err.msg);
	answered(op);
}

static void answered(struct op *op)
{
	struct site *site = op->site;
	struct job job;

	if (!look_at(op, site, LOOK_MOUNTS, answered))
		return;
	while (op->cursor < site->seen->view.count && op->reply->from_peer)
		if (find_excess(op, &site->seen->view.stacks[op->cursor++], &job)) {
			log_warn("volume '%s': the plugin stacked mounts at '%s'; peeling them",
				 volume_label(op->volume), site->path);
			unmount_stack(op, &job, op->cursor - 1, peeled);
			return;
		}
	/* Some FUSE mounts get their daemon only after the publish has been answered. */
	site->seen->probed = MOUNT_VIEW_MAX;

	bool ok = op->reply->code == GRPC_OK;
	if (!ok)
		record_refusal(op, site);
	if (drive_has_request(op, true)) {
		op->delivered = true;
		op->relay = !ok && op->reply->from_peer;
		grpc_reply_free(op->answer);
		op->answer = op->reply;
		op->reply = NULL;
	}
	if (ok)
		seal_target(op, site,
			    drive_has_request(op, true) ? &op->request->traits : &site->traits,
			    succeeded);
	else
		fail_step(op);
}

static void send_request(struct op *op)
{
	op->cursor = 0;
	op_call(op, request_layouts[op->site->level].raise_method,
		drive_has_request(op, true) ? op->metadata : NULL, answered);
}

void step_raise(struct op *op)
{
	struct site *site = op->site;
	struct sighting *seen = site->seen;

	if (seen->from_table && seen->view.count == 0) {
		op->err = seen->why;
		fail_step(op);
		return;
	}
	if (seen->view.kind == PATH_SYMLINK && site->phase == PHASE_DOWN && !site->established) {
		op_fail_with(op, ERR_INVALID, "'%s' is a symbolic link", site->path);
		return;
	}
	op->phase_before = site->phase;
	op->was_healthy = site->ailment == SIGHT_OK && site_sight(site, &seen->view) == SIGHT_OK;
	free(op->before);
	op->before = seen;
	site->seen = NULL;
	if (compose(op, site) < 0 || record_intent(op, site) < 0)
		fail_step(op);
	else
		dirs_make(op, site, send_request);
}
