#include "supervisor/recovery/workloads.h"

#include <string.h>

#include "nsutil/kernel.h"
#include "nsutil/log.h"
#include "supervisor/volume/inspect.h"

struct workload_search {
	bool repair, again;
	const struct volume_path *source; /* whose job is under way */
	struct holder_search job;
};

static bool is_source(const struct volume_path *vpath)
{
	return vpath->kind == VPATH_TARGET && vpath->state.phase == PHASE_UP && vpath->work.seen &&
	       vpath_view(vpath)->kind == PATH_MOUNT_POINT &&
	       vpath_health(vpath, vpath_view(vpath)) == MOUNT_OK &&
	       view_has_fuse(vpath_view(vpath));
}

static struct holder_search search_for(const struct volume_path *vpath,
				       const struct workload_search *s)
{
	const struct mount_stack *stack = vpath_view(vpath)->stacks;
	struct holder_search search = { .repair = s->repair };

	memcpy(search.dead, vpath->observed.dead_filesystems.devices,
	       vpath->observed.dead_filesystems.count * sizeof *search.dead);
	if (stack->layers > 1 && (vpath->observed.dead_filesystems.count > 0 || s->again))
		search.dead[vpath->observed.dead_filesystems.count] = stack->bottom.device;
	return search;
}

/* Targets of one filesystem are searched for once, from a writable one if there is any: a clone
 * never has more rights than its source. */
static struct volume_path *next_source(struct op *op, const struct workload_search *s)
{
	struct volume_path *vpath, *source = NULL;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (is_source(vpath) && !vpath->work.workloads_searched &&
		    search_for(vpath, s).dead[0] && (!source || source->record.traits.read_only))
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

static int inspect_paths(struct op *op)
{
	return inspect_many(op, NULL, INSPECT_MOUNTS);
}

static int start_search(struct op *op)
{
	struct workload_search *s = op_state(op);

	s->source = next_source(op, s);
	if (!s->source)
		return STEP_DONE;
	s->job = search_for(s->source, s);
	return op_job(op, &(struct job){ .kind = JOB_HOLDERS, .holders = s->job }, s->source->path,
		      "");
}

static bool was_searched_for(const struct volume_path *vpath, const struct workload_search *s)
{
	struct holder_search its = search_for(vpath, s);

	return memcmp(its.dead, s->job.dead, sizeof its.dead) == 0 &&
	       vpath_view(vpath)->stacks[0].top.root_hash ==
		       vpath_view(s->source)->stacks[0].top.root_hash;
}

static int take_result(struct op *op)
{
	struct workload_search *s = op_state(op);
	bool finished = op->result->status == JOB_DONE;
	struct volume_path *vpath;

	if (finished)
		keep_stranded(op, &op->result->holders);
	else
		log_warn("volume '%s': cannot look for its workloads: %s", volume_label(op->volume),
			 op->result->err.msg);
	TAILQ_FOREACH(vpath, &op->volume->paths, entry) {
		if (vpath != s->source && !(is_source(vpath) && was_searched_for(vpath, s)))
			continue;
		vpath->work.workloads_searched = true;
		if (finished)
			pins_keep(&vpath->observed.dead_filesystems, op->result->holders.held,
				  HOLDERS_DEVICES);
	}
	return STEP_RESTART;
}

int workloads_search(struct op *op, bool repair, bool again)
{
	static const struct sequence search = { .steps = { inspect_paths, start_search,
							   take_result } };
	struct volume_path *vpath;
	bool needed = false;

	TAILQ_FOREACH(vpath, &op->volume->paths, entry) {
		vpath->work.workloads_searched = false;
		needed = needed || vpath->observed.dead_filesystems.count > 0 ||
			 (again && vpath->kind == VPATH_SCRATCH);
	}
	if (!needed)
		return STEP_NEXT;
	op->volume->stranded_count = 0;
	return op_run(op, &search, (struct workload_search){ .repair = repair, .again = again });
}

int workloads_check(enum heal_mode mode, struct err *e)
{
	if (mode == HEAL_WORKLOADS && kernel_require(KERNEL_ALTER_CLONES, e) < 0)
		return err_wrap(e, "cannot use '--heal workloads'");
	return 0;
}
