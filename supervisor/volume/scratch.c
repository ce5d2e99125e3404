#include "supervisor/volume/scratch.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "nsutil/log.h"
#include "nsutil/path.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/dirs.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/steps.h"

#define SCRATCH_WITHOUT_ROOTS "/run/nssup"

struct discard {
	struct volume_path *scratch;
};

/* Among staging paths if it can be, and else beside the target: kubelet deletes what it does not
 * know among its pods, but not inside a volume's own directory. */
static void name_scratch(const struct op *op, const struct volume_path *target, bool as_released,
			 char path[PATH_MAX])
{
	const struct roots *roots = &op->node->roots;
	const struct root *root = roots_first(roots, LEVEL_STAGE) ?: roots->list;
	const char *base = roots->count ? root->path : SCRATCH_WITHOUT_ROOTS;
	size_t length = base[1] ? strlen(base) : 0;
	unsigned long long hash = vpath_key(target);

	if (roots->count && root->read_only) {
		base = target->path;
		length = path_parent_length(base, strlen(base));
	}
	/* It shares no directory, which another nssup on this root could be removing. */
	snprintf(path, PATH_MAX,
		 as_released ? "%.*s/" SCRATCH_NAME "/%016llx"
			     : "%.*s/" SCRATCH_NAME "-%016llx/mount",
		 (int)MIN(length, 4000), base, hash);
}

/* `as_released` gives the place that release 0.1.0 used. */
static struct volume_path *find_scratch(struct op *op, const struct volume_path *target,
					bool as_released)
{
	struct volume_path *vpath = vpath_scratch(target);
	char path[PATH_MAX];

	if (vpath)
		return vpath;
	name_scratch(op, target, as_released, path);
	if (vpath_find(&op->node->volumes, path))
		return volume_find_path(&op->node->volumes, op->volume, VPATH_SCRATCH, path);
	vpath = vpath_new(&op->node->volumes, op->volume, VPATH_SCRATCH, path);
	return vpath && (vpath->record.healed_target = strdup(target->path)) ? vpath : NULL;
}

struct volume_path *scratch_find(struct op *op, const struct volume_path *target)
{
	return find_scratch(op, target, false);
}

int scratch_adopt(struct op *op)
{
	const struct volume_path *target = op->caller.vpath;

	for (int as_released = 0; as_released <= 1; as_released++) {
		struct volume_path *scratch = find_scratch(op, target, as_released);

		if (!scratch || vpath_is_known(scratch))
			continue;
		if (!is_inspected(scratch, INSPECT_MOUNTS))
			return then(inspect(op, scratch, INSPECT_MOUNTS), STEP_AGAIN);
		if (vpath_view(scratch)->count == 0)
			continue;
		if (dirs_plan(op, scratch, scratch->work.seen) < 0)
			log_warn("volume '%s': %s", volume_label(op->volume), op->err.msg);
		return vpath_adopt(scratch, vpath_view(scratch), &op->err);
	}
	return STEP_NEXT;
}

static int detach_scratch(struct op *op)
{
	const struct volume_path *scratch = ((struct discard *)op_state(op))->scratch;

	log_warn("volume '%s': detaching its scratch mount: %s", volume_label(op->volume),
		 op->err.msg);
	invalidate_observations(op->volume);
	return op_job(op, &(struct job){ .kind = JOB_DETACH_ALL }, scratch->path, "");
}

static int record_discarded(struct op *op)
{
	state_change(&((struct discard *)op_state(op))->scratch->state, EVENT_DOWN);
	checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	return STEP_NEXT;
}

int scratch_discard(struct op *op, struct volume_path *scratch)
{
	static const struct sequence discarding = { .steps = { detach_scratch, unmount_check,
							       record_discarded } };

	return op_run(op, &discarding, (struct discard){ .scratch = scratch });
}

static int redirect(struct wire_buffer *out, const struct wire_buffer *request, const char *path)
{
	uint32_t field = request_layouts[LEVEL_PUBLISH].path;

	wire_buffer_free(out);
	if (request->size == 0)
		return 0;
	if (wire_drop_field(out, wire_buffer_span(request), field) < 0)
		return -1;
	wire_put_bytes(out, field, path, strlen(path));
	return out->failed ? -1 : 0;
}

int scratch_copy_request(struct volume_path *scratch, const struct volume_path *target)
{
	if (vpath_set_staging(scratch, target->record.staging_path) < 0 ||
	    redirect(&scratch->record.request, &target->record.request, scratch->path) < 0 ||
	    redirect(&scratch->secret_request, &target->secret_request, scratch->path) < 0)
		return -1;
	scratch->record.traits = target->record.traits;
	return 0;
}
