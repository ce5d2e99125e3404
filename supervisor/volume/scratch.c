#include "supervisor/volume/scratch.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/hash.h"
#include "nsutil/log.h"
#include "supervisor/checkpoint/checkpoint.h"
#include "supervisor/volume/dirs.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/look.h"
#include "supervisor/volume/steps.h"

#define SCRATCH_NAME ".nssup-heal"
#define SCRATCH_WITHOUT_ROOTS "/run/nssup"

/* The drive that is set aside while the scratch target has one. */
struct detour {
	struct site *staging, *target;
	const struct site *sole_site;
	op_fn *arrived;
	unsigned char attempts[ACTION_COUNT][LEVEL_COUNT];
};

/* It may have failed with nothing left on the target. */
static void look_after_failure(struct op *op)
{
	if (!look_at(op, op->site, LOOK_MOUNTS, look_after_failure))
		return;
	op->site->seen->probed = MOUNT_VIEW_MAX;
	if (op->site->seen->view.count > 0)
		op->after_isolation(op);
	else
		op_fail_with(op, ERR_PENDING, "its new mount at '%s' was lost", op->site->path);
}

static void isolated(struct op *op)
{
	struct site *site = op->site;

	site->isolated = op->result->status == JOB_DONE;
	if (site->isolated) {
		op->after_isolation(op);
		return;
	}
	log_warn("volume '%s': a heal will not reach the workloads of '%s': %s",
		 volume_label(op->volume), site->path, op->result->err.msg);
	look_again(site);
	look_after_failure(op);
}

void scratch_prepare_target(struct op *op, op_fn *next)
{
	struct site *site = op->site;
	const struct mount_stack *stack = mount_view_find(&site->seen->view, "");

	if (op->before->view.count == 0)
		site->isolated = false;
	if (site->level != LEVEL_PUBLISH || site->stands_for || op->before->view.count > 0 ||
	    !stack || stack->layers > 1 || !mount_layer_is_fuse(&stack->top)) {
		next(op);
		return;
	}
	op->after_isolation = next;
	op_job(op, &(struct job){ .kind = JOB_ISOLATE }, site->path, "", isolated);
}

struct site *scratch_of(const struct site *target)
{
	struct site *site;

	TAILQ_FOREACH(site, &target->volume->sites, entry)
		if (site->stands_for && site_is_known(site) &&
		    strcmp(site->stands_for, target->path) == 0)
			return site;
	return NULL;
}

bool scratch_was_taken_off(const struct site *target)
{
	const struct mount_layer *top = &target->seen->view.stacks[0].top;
	const struct site *scratch = scratch_of(target);

	return scratch && target->mount_count > 0 &&
	       !site_shows(target, top->device, top->root_hash) && scratch->phase == PHASE_UP &&
	       site_shows(scratch, target->mounts->device, target->mounts->root_hash);
}

bool scratch_is_spent(const struct ledger *ledger, const struct site *site)
{
	const struct site *target =
		volume_site(ledger, site->volume, LEVEL_PUBLISH, site->stands_for);

	return site->stands_for &&
	       (!target || target->phase == PHASE_DOWN || site->phase == PHASE_FALLING);
}

bool scratch_can_cover(const struct op *op)
{
	const struct site *site = op->site;

	/* A second publish of an inline volume would make another. */
	return site->isolated && site->phase == PHASE_UP && op->goal == PUBLISHED &&
	       site->request.size > 0 && !site->traits.ephemeral && !op->detour;
}

/* Among staging paths if it can be, since kubelet deletes what it does not know among its pods. */
static struct site *claim_scratch(struct op *op, const struct site *target)
{
	const struct roots *roots = &op->node->roots;
	const struct root *root = roots_first(roots, LEVEL_STAGE);
	const char *base =
		root ? root->path : (roots->count ? roots->list[0].path : SCRATCH_WITHOUT_ROOTS);
	struct site *site = scratch_of(target);
	char path[PATH_MAX];

	if (site)
		return site;
	snprintf(
		path, sizeof path, "%.4000s/" SCRATCH_NAME "/%016llx", base[1] ? base : "",
		(unsigned long long)hash_text(hash_text(HASH_START, op->volume->id), target->path));
	site = ledger_site(&op->node->ledger, path);
	if (site)
		return site->volume == op->volume && site->stands_for ? site : NULL;
	site = site_new(&op->node->ledger, op->volume, LEVEL_PUBLISH, path);
	return site && (site->stands_for = strdup(target->path)) ? site : NULL;
}

static int redirect(struct wire_buffer *out, const struct wire_buffer *request, const char *path)
{
	uint32_t field = request_layouts[LEVEL_PUBLISH].path;

	wire_buffer_free(out);
	if (request->size == 0)
		return 0;
	if (wire_drop_fields(out, wire_buffer_span(request), &field, 1) < 0)
		return -1;
	wire_put_bytes(out, field, path, strlen(path));
	return out->failed ? -1 : 0;
}

static void report_heal(struct op *op)
{
	struct site *target = op->site;

	if (!look_at(op, target, LOOK_PROBE_FUSE, report_heal))
		return;
	/* The new daemon has died too, so what was seen of its other mounts no longer holds. */
	if (target->ailment == SIGHT_DEAD) {
		look_again_at_all(op->volume);
		drive(op);
		return;
	}
	log_info("volume '%s': healed at '%s'", volume_label(op->volume), target->path);
	if (!target->traits.read_only && !mntns_sees_all_processes(&op->node->ns))
		log_warn("volume '%s': a read-only workload with slave propagation now has it "
			 "writable, unless nssup can see its process; give nssup the host's "
			 "process namespace",
			 volume_label(op->volume));
	op->mended = true;
	drive(op);
}

static void covered(struct op *op)
{
	struct site *target = op->site;

	if (!look_at(op, target, LOOK_MOUNTS, covered))
		return;
	if (site_record_mounts(target, &target->seen->view, &op->err) < 0) {
		op_fail(op);
		return;
	}
	checkpoint_note_volume(&op->node->ledger, op->volume, STORE_LAZY);
	report_heal(op);
}

static void cover_done(struct op *op)
{
	if (op->result->status == JOB_DONE) {
		covered(op);
		return;
	}
	op->err = op->result->err;
	op_fail(op);
}

/* Any other refusal would meet the real target as well, and leave its directory bare. */
static bool refuses_scratch(const struct op *op)
{
	const struct grpc_reply *reply = op->reply;

	return op->failed && op->site == op->lane[LEVEL_PUBLISH] && reply && reply->from_peer &&
	       (reply->code == GRPC_FAILED_PRECONDITION || reply->code == GRPC_ALREADY_EXISTS ||
		reply->code == GRPC_INVALID_ARGUMENT);
}

static void scratch_published(struct op *op)
{
	bool refused = refuses_scratch(op);
	AUTO_FREE struct detour *detour = op->detour;
	struct site *scratch = op->lane[LEVEL_PUBLISH], *target = op->site = detour->target;
	struct job job = { .kind = JOB_COVER };

	op->detour = NULL;
	op->lane[LEVEL_STAGE] = detour->staging;
	op->lane[LEVEL_PUBLISH] = target;
	op->sole_site = detour->sole_site;
	op->arrived = detour->arrived;
	memcpy(op->attempts, detour->attempts, sizeof op->attempts);
	if (refused) {
		log_warn("volume '%s': '%s' is published anew, which reaches no running workload, "
			 "since the plugin refuses a second target: %s",
			 volume_label(op->volume), target->path, op->err.msg);
		op->failed = target->isolated = false;
		drive(op);
	} else if (op->failed) {
		op_fail(op);
	} else if (scratch->mount_count != 1 || *scratch->mounts[0].below ||
		   scratch->ailment != SIGHT_OK) {
		op_fail_with(op, ERR_STATE, "the plugin has no working mount at '%s'",
			     scratch->path);
	} else {
		snprintf(job.source, sizeof job.source, "%s", scratch->path);
		look_again(target);
		op_job(op, &job, target->path, "", cover_done);
	}
}

void step_cover(struct op *op)
{
	struct site *target = op->site, *scratch = claim_scratch(op, target);

	if (scratch && dirs_are_changing(&op->node->ledger, scratch->path)) {
		op_later(op, DIRS_PAUSE_MS, step_cover);
		return;
	}
	if (!scratch || site_set_staging(scratch, target->staging_path) < 0 ||
	    redirect(&scratch->request, &target->request, scratch->path) < 0 ||
	    redirect(&scratch->secret_request, &target->secret_request, scratch->path) < 0 ||
	    !(op->detour = malloc(sizeof *op->detour))) {
		op_fail_nomem(op);
		return;
	}
	scratch->traits = target->traits;
	*op->detour = (struct detour){
		op->lane[LEVEL_STAGE], target, op->sole_site, op->arrived, { { 0 } }
	};
	memcpy(op->detour->attempts, op->attempts, sizeof op->attempts);
	if (op->sole_site)
		op->sole_site = scratch;
	grpc_reply_free(op->reply);
	op->reply = NULL;
	drive_to(op, op->lane[LEVEL_STAGE], scratch, PUBLISHED, scratch_published);
}
