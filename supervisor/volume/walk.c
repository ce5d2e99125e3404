#include "supervisor/volume/walk.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/clock.h"
#include "nsutil/container.h"
#include "nsutil/log.h"
#include "supervisor/state/checkpoint/checkpoint.h"

struct walk {
	struct node *node;
	struct volume *volume;
	struct task *task;
	struct own_counts counts;
	int64_t started_ms;
	bool interrupted;
	struct op *stopper;
	op_fn *stopped;
	char path[];
};

bool walk_is_on(const struct volume *volume, const char *path)
{
	return volume->walk && path && strcmp(volume->walk->path, path) == 0;
}

const struct own_counts *walk_progress(const struct volume *volume, const char *path)
{
	return walk_is_on(volume, path) ? &volume->walk->counts : NULL;
}

/* Returns 0 if the publish may be answered. */
static int judge(const struct walk *walk, const struct job_result *result, struct err *e)
{
	const char *label = volume_label(walk->volume);
	const struct own_result *own = &result->own;
	bool done = result->status == JOB_DONE;

	if (done && own->outcome == OWN_DONE) {
		log_info("volume '%s': ownership applied at '%s': %" PRIu64 " of %" PRIu64
			 " entries changed in %" PRId64 " ms",
			 label, walk->path, own->counts.changed, own->counts.seen,
			 clock_now_ms() - walk->started_ms);
		return 0;
	}
	*e = done ? own->error : result->err;

	bool unfinished =
		done ? own->outcome == OWN_CANCELLED : walk->interrupted || e->kind == ERR_PENDING;
	/* The daemon has died, and the mount that replaces this one can have its ownership. */
	if (e->sys == ENOTCONN || e->sys == ECONNABORTED)
		unfinished = true;

	bool error = !done || own_outcome_is_error(own->outcome);
	log_line(error || unfinished ? LOG_LEVEL_WARN : LOG_LEVEL_INFO,
		 "volume '%s': ownership is not applied at '%s': %s", label, walk->path, e->msg);
	if (!unfinished &&
	    (!error || walk->node->settings->ownership_errors == OWNERSHIP_ERRORS_WARN))
		return 0;
	/* The volume is mounted, so the caller must not be told of a final failure. */
	e->kind = ERR_PENDING;
	return err_wrap(e, "ownership is not applied");
}

static void on_result(void *arg, const struct job_result *result)
{
	struct walk *walk = arg;
	struct volume *volume = walk->volume;
	struct volume_table *volumes = &walk->node->volumes;
	struct err e;
	struct op *op;

	if (result->status == JOB_RUNNING) {
		walk->counts = result->own.counts;
		return;
	}

	struct volume_path *vpath = volume_find_path(volumes, volume, LEVEL_PUBLISH, walk->path);
	int outcome = judge(walk, result, &e);
	if (outcome == 0 && vpath) {
		vpath->ownership = OWNERSHIP_SETTLED;
		outcome = checkpoint_save_volume(volumes, volume, STORE_NEW_WORK, &e);
	}
	TAILQ_FOREACH(op, &volume->parked, entry)
		if (outcome < 0 && walk_is_on(volume, op->awaited_walk)) {
			op->failed = true;
			op->err = e;
		}
	volume->walk = NULL;
	op_unpark_all(volume);
	if (walk->stopper)
		op_later(walk->stopper, 0, walk->stopped);
	volume_release(walk->node, volume);
	free(walk);
}

/* Another target of the same tree that has had the same ownership spec: its workload may have
 * changed modes since, and would not survive a second walk. */
static const struct volume_path *settled_twin(const struct volume_path *target)
{
	const struct volume_path *vpath;

	if (target->ownership != OWNERSHIP_PENDING || target->mount_count == 0 ||
	    target->spec.change == OWN_CHANGE_ALWAYS)
		return NULL;
	TAILQ_FOREACH(vpath, &target->volume->paths, entry)
		if (vpath != target && vpath->phase == PHASE_UP &&
		    vpath->ownership == OWNERSHIP_SETTLED &&
		    ownership_spec_equal(&vpath->spec, &target->spec) &&
		    vpath_shows(vpath, target->mounts[0].device, target->mounts[0].root_hash))
			return vpath;
	return NULL;
}

/* The walk for `target` undoes other wishes, so their targets can no longer stand as twins. */
static void forget_other_specs(const struct volume_path *target)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &target->volume->paths, entry)
		if (vpath->ownership == OWNERSHIP_SETTLED &&
		    !ownership_spec_equal(&vpath->spec, &target->spec))
			vpath->spec = (struct ownership_spec){ 0 };
}

static int start(struct node *node, struct volume_path *vpath, struct err *e)
{
	struct job job = { .kind = JOB_OWN,
			   .own = { .spec = vpath->spec,
				    .distrust_root = vpath->ownership == OWNERSHIP_STARTED,
				    .must_be_mounted =
					    vpath->mount_count > 0 && !*vpath->mounts[0].below } };
	size_t size = strlen(vpath->path) + 1;

	if (container_translate(&node->ns, &job.own.spec, e) < 0)
		return -1;
	/* The engine marks the root as well, so this need not be durable first. */
	vpath->ownership = OWNERSHIP_STARTED;
	forget_other_specs(vpath);
	if (checkpoint_save_volume(&node->volumes, vpath->volume, STORE_LAZY, e) < 0)
		return -1;

	struct walk *walk = malloc(sizeof *walk + size);
	if (!walk)
		return err_nomem(e);
	*walk = (struct walk){ .node = node,
			       .volume = vpath->volume,
			       .started_ms = clock_now_ms() };
	memcpy(walk->path, vpath->path, size);
	memcpy(job.path, vpath->path, size);
	walk->task = pool_submit(node->pool, volume_label(vpath->volume), &job, on_result, walk);
	if (!walk->task) {
		free(walk);
		return err_nomem(e);
	}
	vpath->volume->walk = walk;
	return 0;
}

static void check(struct op *op)
{
	struct node *node = op->node;
	struct volume_path *vpath =
		volume_find_path(&node->volumes, op->volume, LEVEL_PUBLISH, op->awaited_walk);
	const struct volume_path *twin = vpath && !op->volume->walk ? settled_twin(vpath) : NULL;

	if (twin) {
		log_info("volume '%s': ownership is not applied at '%s': it has been at '%s'",
			 volume_label(op->volume), vpath->path, twin->path);
		vpath->ownership = OWNERSHIP_SETTLED;
		checkpoint_note_volume(&node->volumes, op->volume, STORE_NEW_WORK);
	}
	if (!op->failed && (!vpath || vpath->phase != PHASE_UP))
		op_fail_with(op, ERR_PENDING, "it was unpublished before it had its ownership");
	else if (op->failed || vpath->ownership == OWNERSHIP_SETTLED)
		op_later(op, 0, op->arrived);
	else if (stop_has_begun(node->stop))
		op_fail_with(op, ERR_PENDING, "nssup is stopping before ownership is applied");
	else if (!op->volume->walk && start(node, vpath, &op->err) < 0)
		op_fail(op);
	else
		op_park(op, check);
}

void walk_await(struct op *op, const struct volume_path *target, op_fn *arrived)
{
	op->arrived = arrived;
	free(op->awaited_walk);
	op->awaited_walk = strdup(target->path);
	if (op->awaited_walk)
		check(op);
	else
		op_fail_nomem(op);
}

bool walk_stop(struct op *op, const struct volume_path *vpath, op_fn *again)
{
	if (!walk_is_on(op->volume, vpath->path))
		return true;
	op->volume->walk->stopper = op;
	op->volume->walk->stopped = again;
	walk_interrupt(op->volume);
	return false;
}

void walk_interrupt(struct volume *volume)
{
	if (!volume->walk)
		return;
	volume->walk->interrupted = true;
	task_interrupt(volume->walk->task);
}

void walk_discard(struct volume *volume)
{
	free(volume->walk);
	volume->walk = NULL;
}
