#include "supervisor/volume/walk.h"

#include <inttypes.h>
#include <string.h>

#include "nsutil/clock.h"
#include "nsutil/container.h"
#include "nsutil/log.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/call.h"
#include "supervisor/volume/map.h"

struct ownership_walk {
	struct node *node;
	struct volume *volume;
	struct task *task;
	struct own_counts counts;
	int64_t started_ms;
	bool interrupted;
	struct op *stopper;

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
static int check_result(const struct ownership_walk *walk, const struct job_result *result,
			struct err *e)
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

	bool unfinished = done ? own->outcome == OWN_CANCELLED : walk->interrupted;
	if (!done || own_outcome_is_error(own->outcome))
		unfinished = unfinished || err_is_temporary(e);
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

/* The log has had it, but an operator must also find it later. */
static void keep_warning(struct volume_path *vpath, const struct job_result *result)
{
	bool done = result->status == JOB_DONE;
	struct err why = done ? result->own.error : result->err;
	bool applied = done &&
		       (result->own.outcome == OWN_DONE || result->own.outcome == OWN_ROOT_MATCHES);

	if (!applied)
		err_prepend(&why, "ownership is not applied");
	vpath_set_warning(vpath, WARNING_OWNERSHIP, applied ? NULL : why.msg);
}

static void on_result(void *arg, const struct job_result *result)
{
	struct ownership_walk *walk = arg;
	struct volume *volume = walk->volume;
	struct volume_table *volumes = &walk->node->volumes;
	struct err e;
	struct op *op;

	if (result->status == JOB_RUNNING) {
		walk->counts = result->own.counts;
		return;
	}

	struct volume_path *vpath = volume_find_path(volumes, volume, VPATH_TARGET, walk->path);
	int outcome = check_result(walk, result, &e);
	if (vpath)
		keep_warning(vpath, result);
	if (outcome == 0 && vpath) {
		vpath->record.ownership = OWNERSHIP_SETTLED;
		checkpoint_note_volume(volumes, volume, STORE_LAZY);
	}
	TAILQ_FOREACH(op, &volume->parked, entry)
		if (outcome < 0 && walk_is_on(volume, op->awaited_walk)) {
			op->walk_failed = true;
			op->err = e;
		}
	volume->walk = NULL;
	op_unpark_all(volume);
	if (walk->stopper)
		op_resume(walk->stopper);
	volume_release(walk->node, volume);
	free(walk);
}

/* Another target of the same tree that has had the same ownership spec: its workload may have
 * changed modes since, and would not survive a second walk. */
static const struct volume_path *settled_peer(const struct volume_path *target)
{
	const struct volume_path *vpath;

	if (target->record.ownership != OWNERSHIP_PENDING || target->record.mount_count == 0 ||
	    target->record.ownership_spec.change == OWN_CHANGE_ALWAYS ||
	    !own_map_is_empty(&target->record.map))
		return NULL;
	TAILQ_FOREACH(vpath, &target->volume->paths, entry)
		if (vpath != target && vpath->state.phase == PHASE_UP &&
		    vpath->record.ownership == OWNERSHIP_SETTLED &&
		    !vpath->record.traits.read_only && !own_map_has_root(&vpath->record.map) &&
		    (!vpath_is_mapped(vpath) || !own_map_is_empty(&vpath->record.map)) &&
		    ownership_spec_equal(&vpath->record.ownership_spec,
					 &target->record.ownership_spec) &&
		    vpath_shows(vpath, target->record.mounts[0].device,
				target->record.mounts[0].root_hash))
			return vpath;
	return NULL;
}

/* The walk for `target` undoes other specs, so their targets can no longer stand as peers. */
static void forget_other_specs(const struct volume_path *target)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &target->volume->paths, entry)
		if (vpath->record.ownership == OWNERSHIP_SETTLED &&
		    !ownership_spec_equal(&vpath->record.ownership_spec,
					  &target->record.ownership_spec))
			vpath->record.ownership_spec = (struct ownership_spec){ 0 };
}

struct awaiting {
	bool start_recorded;
	bool resumes;   /* an earlier walk was interrupted */
	bool must_walk; /* as map.h has found in this turn */
};

/* The engine marks the root as well, so this needs no sync. */
static int record_start(struct op *op, struct volume_path *vpath)
{
	struct awaiting *s = op_state(op);

	s->start_recorded = true;
	s->resumes = vpath->record.ownership == OWNERSHIP_STARTED;
	vpath->record.ownership = OWNERSHIP_STARTED;
	map_forget_others(vpath);
	forget_other_specs(vpath);
	return checkpoint_save_volume(&op->node->volumes, op->volume, STORE_LAZY, &op->err);
}

static int start(struct node *node, struct volume_path *vpath, bool resumes, struct err *e)
{
	struct job job = { .kind = JOB_OWN,
			   .own = { .spec = vpath->record.ownership_spec,
				    .distrust_root = resumes,
				    .must_be_mounted = vpath->record.mount_count > 0 &&
						       !*vpath->record.mounts[0].below } };
	size_t size = strlen(vpath->path) + 1;

	if (container_translate(&node->ns, &job.own.spec, e) < 0)
		return -1;

	struct ownership_walk *walk = malloc(sizeof *walk + size);
	if (!walk)
		return err_nomem(e);
	*walk = (struct ownership_walk){ .node = node,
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

static int await_ownership(struct op *op)
{
	struct awaiting *s = op_state(op);
	struct node *node = op->node;
	struct volume_path *vpath =
		volume_find_path(&node->volumes, op->volume, VPATH_TARGET, op->awaited_walk);
	const struct volume_path *peer = vpath && !op->volume->walk ? settled_peer(vpath) : NULL;

	if (peer && !own_map_is_empty(&peer->record.map)) {
		vpath->record.map = peer->record.map;
	} else if (peer) {
		log_info("volume '%s': ownership is not applied at '%s': it has been at '%s'",
			 volume_label(op->volume), vpath->path, peer->path);
		vpath_set_warning(vpath, WARNING_OWNERSHIP,
				  peer->record.warnings[WARNING_OWNERSHIP]);
		vpath->record.ownership = OWNERSHIP_SETTLED;
	}
	if (op->walk_failed)
		return -1;
	if (!vpath || vpath->state.phase != PHASE_UP)
		return err_set(&op->err, ERR_PENDING, 0,
			       "it was unpublished before it had its ownership");
	if (vpath->record.ownership == OWNERSHIP_SETTLED)
		return then(checkpoint_save_volume(&node->volumes, op->volume, STORE_NEW_WORK,
						   &op->err),
			    STEP_DONE);
	if (stop_has_begun(node->stop))
		return err_set(&op->err, ERR_PENDING, 0,
			       "nssup is stopping before ownership is applied");
	if (!op->volume->walk && !s->must_walk && map_comes_first(vpath))
		return then(vpath_is_busy(op, vpath) ? op_park(op)
						     : map_ownership(op, vpath, &s->must_walk),
			    STEP_AGAIN);
	if (!op->volume->walk && !s->start_recorded)
		return then(record_start(op, vpath), STEP_AGAIN);
	if (!op->volume->walk && start(node, vpath, s->resumes, &op->err) < 0)
		return -1;
	s->start_recorded = s->must_walk = false;
	return then(op_park(op), STEP_AGAIN);
}

int walk_await(struct op *op, const struct volume_path *target)
{
	static const struct sequence awaiting = { .steps = { await_ownership } };

	op->walk_failed = false;
	op->caller.vpath = NULL;
	free(op->awaited_walk);
	op->awaited_walk = strdup(target->path);
	return op->awaited_walk ? op_run(op, &awaiting, (struct awaiting){ 0 })
				: err_nomem(&op->err);
}

int walk_stop(struct op *op)
{
	op->volume->walk->stopper = op;
	walk_interrupt(op->volume);
	return op_suspend(op);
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
