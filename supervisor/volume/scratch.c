#include "supervisor/volume/scratch.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/hash.h"
#include "nsutil/log.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/dirs.h"
#include "supervisor/volume/drive.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/steps.h"

#define SCRATCH_NAME ".nssup-heal"
#define SCRATCH_WITHOUT_ROOTS "/run/nssup"

/* The drive that is set aside while the scratch target has one. */
struct detour {
	struct volume_path *staging, *target;
	const struct volume_path *sole_vpath;
	op_fn *arrived;
	unsigned char attempts[ACTION_COUNT][LEVEL_COUNT];
};

/* It may have failed with nothing left on the target. */
static void look_after_failure(struct op *op)
{
	if (!look_at(op, op->vpath, LOOK_MOUNTS, look_after_failure))
		return;
	op->vpath->seen->probed = MOUNT_VIEW_MAX;
	if (op->vpath->seen->view.count > 0)
		op->after_isolation(op);
	else
		op_fail_with(op, ERR_PENDING, "its new mount at '%s' was lost", op->vpath->path);
}

static void isolated(struct op *op)
{
	struct volume_path *vpath = op->vpath;

	vpath->isolated = op->result->status == JOB_DONE;
	if (vpath->isolated) {
		op->after_isolation(op);
		return;
	}
	log_warn("volume '%s': a heal will not reach the workloads of '%s': %s",
		 volume_label(op->volume), vpath->path, op->result->err.msg);
	look_again(vpath);
	look_after_failure(op);
}

void scratch_prepare_target(struct op *op, op_fn *next)
{
	struct volume_path *vpath = op->vpath;
	const struct mount_stack *stack = mount_view_find(&vpath->seen->view, "");

	if (op->before->view.count == 0)
		vpath->isolated = false;
	if (vpath->level != LEVEL_PUBLISH || vpath->stands_for || op->before->view.count > 0 ||
	    !stack || stack->layers > 1 || !mount_layer_is_fuse(&stack->top)) {
		next(op);
		return;
	}
	op->after_isolation = next;
	op_job(op, &(struct job){ .kind = JOB_ISOLATE }, vpath->path, "", isolated);
}

struct volume_path *scratch_of(const struct volume_path *target)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &target->volume->paths, entry)
		if (vpath->stands_for && vpath_is_known(vpath) &&
		    strcmp(vpath->stands_for, target->path) == 0)
			return vpath;
	return NULL;
}

bool scratch_was_taken_off(const struct volume_path *target)
{
	const struct mount_layer *top = &target->seen->view.stacks[0].top;
	const struct volume_path *scratch = scratch_of(target);

	return scratch && target->mount_count > 0 &&
	       !vpath_shows(target, top->device, top->root_hash) && scratch->phase == PHASE_UP &&
	       vpath_shows(scratch, target->mounts->device, target->mounts->root_hash);
}

bool scratch_is_spent(const struct volume_table *volumes, const struct volume_path *vpath)
{
	const struct volume_path *target =
		volume_find_path(volumes, vpath->volume, LEVEL_PUBLISH, vpath->stands_for);

	return vpath->stands_for &&
	       (!target || target->phase == PHASE_DOWN || vpath->phase == PHASE_TEARDOWN);
}

bool scratch_can_overmount(const struct op *op)
{
	const struct volume_path *vpath = op->vpath;

	/* A second publish of an inline volume would make another. */
	return vpath->isolated && vpath->phase == PHASE_UP && op->goal == PUBLISHED &&
	       vpath->request.size > 0 && !vpath->traits.ephemeral && !op->detour;
}

/* Among staging paths if it can be, since kubelet deletes what it does not know among its pods. */
static struct volume_path *claim_scratch(struct op *op, const struct volume_path *target)
{
	const struct roots *roots = &op->node->roots;
	const struct root *root = roots_first(roots, LEVEL_STAGE);
	const char *base =
		root ? root->path : (roots->count ? roots->list[0].path : SCRATCH_WITHOUT_ROOTS);
	struct volume_path *vpath = scratch_of(target);
	char path[PATH_MAX];

	if (vpath)
		return vpath;
	snprintf(
		path, sizeof path, "%.4000s/" SCRATCH_NAME "/%016llx", base[1] ? base : "",
		(unsigned long long)hash_text(hash_text(HASH_START, op->volume->id), target->path));
	vpath = vpath_find(&op->node->volumes, path);
	if (vpath)
		return vpath->volume == op->volume && vpath->stands_for ? vpath : NULL;
	vpath = vpath_new(&op->node->volumes, op->volume, LEVEL_PUBLISH, path);
	return vpath && (vpath->stands_for = strdup(target->path)) ? vpath : NULL;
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
	struct volume_path *target = op->vpath;

	if (!look_at(op, target, LOOK_PROBE_FUSE, report_heal))
		return;
	/* The new daemon has died too, so what was seen of its other mounts no longer holds. */
	if (target->probe_result == MOUNT_DEAD) {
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
	op->recovered = true;
	drive(op);
}

static void covered(struct op *op)
{
	struct volume_path *target = op->vpath;

	if (!look_at(op, target, LOOK_MOUNTS, covered))
		return;
	if (vpath_record_mounts(target, &target->seen->view, &op->err) < 0) {
		op_fail(op);
		return;
	}
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_LAZY);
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

	return op->failed && op->vpath == op->chain[LEVEL_PUBLISH] && reply && reply->from_peer &&
	       (reply->code == GRPC_FAILED_PRECONDITION || reply->code == GRPC_ALREADY_EXISTS ||
		reply->code == GRPC_INVALID_ARGUMENT);
}

static void scratch_published(struct op *op)
{
	bool refused = refuses_scratch(op);
	AUTO_FREE struct detour *detour = op->detour;
	struct volume_path *scratch = op->chain[LEVEL_PUBLISH],
			   *target = op->vpath = detour->target;
	struct job job = { .kind = JOB_OVERMOUNT };

	op->detour = NULL;
	op->chain[LEVEL_STAGE] = detour->staging;
	op->chain[LEVEL_PUBLISH] = target;
	op->sole_vpath = detour->sole_vpath;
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
		   scratch->probe_result != MOUNT_OK) {
		op_fail_with(op, ERR_STATE, "the plugin has no working mount at '%s'",
			     scratch->path);
	} else {
		snprintf(job.source, sizeof job.source, "%s", scratch->path);
		look_again(target);
		op_job(op, &job, target->path, "", cover_done);
	}
}

void step_overmount(struct op *op)
{
	struct volume_path *target = op->vpath, *scratch = claim_scratch(op, target);

	if (scratch && dirs_are_changing(&op->node->volumes, scratch->path)) {
		op_later(op, DIRS_PAUSE_MS, step_overmount);
		return;
	}
	if (!scratch || vpath_set_staging(scratch, target->staging_path) < 0 ||
	    redirect(&scratch->request, &target->request, scratch->path) < 0 ||
	    redirect(&scratch->secret_request, &target->secret_request, scratch->path) < 0 ||
	    !(op->detour = malloc(sizeof *op->detour))) {
		op_fail_nomem(op);
		return;
	}
	scratch->traits = target->traits;
	*op->detour = (struct detour){
		op->chain[LEVEL_STAGE], target, op->sole_vpath, op->arrived, { { 0 } }
	};
	memcpy(op->detour->attempts, op->attempts, sizeof op->attempts);
	if (op->sole_vpath)
		op->sole_vpath = scratch;
	grpc_reply_free(op->reply);
	op->reply = NULL;
	drive_to(op, op->chain[LEVEL_STAGE], scratch, PUBLISHED, scratch_published);
}
