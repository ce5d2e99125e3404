#include "supervisor/recovery/workloads.h"

#include <string.h>

#include "nsutil/kernel.h"
#include "nsutil/log.h"
#include "supervisor/volume/inspect.h"

static bool is_source(const struct volume_path *vpath)
{
	return vpath->level == LEVEL_PUBLISH && !vpath->stands_for && vpath->phase == PHASE_UP &&
	       vpath->seen && vpath->seen->view.kind == PATH_MOUNT_POINT &&
	       vpath_health(vpath, &vpath->seen->view) == MOUNT_OK &&
	       view_has_fuse(&vpath->seen->view);
}

static struct holder_search search_for(const struct volume_path *vpath, const struct op *op)
{
	const struct mount_stack *stack = vpath->seen->view.stacks;
	struct holder_search search = { .repair = op->visit.repair };

	memcpy(search.dead, vpath->stale.devices, vpath->stale.count * sizeof *search.dead);
	if (stack->layers > 1 && (vpath->stale.count > 0 || op->visit.again))
		search.dead[vpath->stale.count] = stack->bottom.device;
	return search;
}

/* Targets of one filesystem are searched for once, from a writable one if there is any: a clone
 * never has more rights than its source. */
static struct volume_path *next_source(struct op *op)
{
	struct volume_path *vpath, *source = NULL;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (is_source(vpath) && vpath->visit == VISIT_DUE &&
		    search_for(vpath, op).dead[0] && (!source || source->traits.read_only))
			source = vpath;
	return source;
}

/* Targets with different pasts are searched for apart, and may find the same workload. */
static bool is_listed(const struct volume *volume, const struct holder *holder)
{
	for (unsigned i = 0; i < volume->stranded_count; i++)
		if (volume->stranded[i].pid == holder->pid &&
		    strcmp(volume->stranded[i].path, holder->path) == 0)
			return true;
	return false;
}

static void keep_stranded(struct op *op, const struct holders *found)
{
	struct volume *volume = op->volume;

	if (found->healed > 0)
		log_info("volume '%s': healed %u mounts inside workloads", volume_label(volume),
			 found->healed);
	for (unsigned i = 0; i < found->stranded && i < HOLDERS_LISTED; i++) {
		const struct holder *holder = &found->list[i];

		if (is_listed(volume, holder))
			continue;

		struct holder *grown =
			reallocarray(volume->stranded, volume->stranded_count + 1, sizeof *grown);

		log_warn("volume '%s': process %d (container '%s') needs a restart: its mount at "
			 "'%s' is dead",
			 volume_label(volume), holder->pid, holder->container, holder->path);
		if (grown) {
			volume->stranded = grown;
			grown[volume->stranded_count++] = *holder;
		}
	}
	if (found->stranded > HOLDERS_LISTED)
		log_warn("volume '%s': %u more mounts inside workloads are dead",
			 volume_label(volume), found->stranded - HOLDERS_LISTED);
}

static void visit_next(struct op *op);

static void visited(struct op *op)
{
	bool finished = op->result->status == JOB_DONE;
	struct volume_path *vpath;

	if (finished)
		keep_stranded(op, &op->result->holders);
	else
		log_warn("volume '%s': cannot look for its workloads: %s", volume_label(op->volume),
			 op->result->err.msg);
	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (vpath->visit == VISIT_UNDER_WAY) {
			vpath->visit = VISIT_DONE;
			if (finished)
				pins_keep(&vpath->stale, op->result->holders.held, HOLDERS_DEVICES);
		}
	visit_next(op);
}

static bool same_search(const struct volume_path *a, const struct volume_path *b,
			const struct op *op)
{
	struct holder_search one = search_for(a, op), other = search_for(b, op);

	return memcmp(one.dead, other.dead, sizeof one.dead) == 0 &&
	       a->seen->view.stacks[0].top.root_hash == b->seen->view.stacks[0].top.root_hash;
}

static void visit_next(struct op *op)
{
	struct volume_path *vpath, *source;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (vpath->level == LEVEL_PUBLISH && !look_at(op, vpath, LOOK_MOUNTS, visit_next))
			return;
	if (!(source = next_source(op))) {
		op->visit.next(op);
		return;
	}

	struct job job = { .kind = JOB_HOLDERS, .holders = search_for(source, op) };
	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (is_source(vpath) && same_search(vpath, source, op))
			vpath->visit = VISIT_UNDER_WAY;
	op_job(op, &job, source->path, "", visited);
}

int workloads_check(enum heal_mode mode, struct err *e)
{
	if (mode == HEAL_WORKLOADS && kernel_require(KERNEL_ALTER_CLONES, e) < 0)
		return err_wrap(e, "cannot use '--heal workloads'");
	return 0;
}

void workloads_visit(struct op *op, bool repair, bool again, op_fn *next)
{
	struct volume_path *vpath;
	bool needed = false;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry) {
		vpath->visit = VISIT_DUE;
		needed = needed || vpath->stale.count > 0 || (again && vpath->stands_for);
	}
	if (!needed) {
		next(op);
		return;
	}
	op->volume->stranded_count = 0;
	op->visit.repair = repair;
	op->visit.again = again;
	op->visit.next = next;
	visit_next(op);
}
