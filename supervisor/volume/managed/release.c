#include "supervisor/volume/managed/release.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/managed/containers.h"
#include "supervisor/volume/managed/managed.h"

enum {
	FIRST_SEARCH_MS = 250,
	SEARCHES_PER_WAIT = 10 /* in --docker-release-after */
};

struct release_op {
	struct op op;
	char id[CONTAINER_ID_MAX + 1];
	bool id_remains;         /* it has had more Mounts than Unmounts */
	void (*done)(void *arg); /* NULL unless it is an Unmount */
	void *arg;
	char target[PATH_MAX];
};

static bool is_for_containers(const struct volume *volume)
{
	return volume && volume->managed && volume->managed->containers.target;
}

static bool is_wanted(const struct op *op)
{
	const struct volume_path *target = containers_vpath(&op->node->volumes, op->volume);

	return target && target->state.wanted;
}

static int save(struct op *op)
{
	if (op->volume->unsaved)
		checkpoint_note_volume(&op->node->volumes, op->volume, STORE_TEARDOWN);
	return STEP_NEXT;
}

static int drop_mount(struct op *op)
{
	struct release_op *r = (struct release_op *)op;

	if (!is_for_containers(op->volume))
		return STEP_DONE;
	snprintf(r->target, sizeof r->target, "%s", op->volume->managed->containers.target);
	if (r->done)
		r->id_remains = containers_drop_mount(op->volume, r->id);
	return save(op);
}

/* To overrule an engine that still claims the volume takes the thorough search. */
static int search(struct op *op)
{
	struct release_op *r = (struct release_op *)op;
	bool claimed = op->volume->managed->containers.user_count > 0;

	if (!is_wanted(op))
		return STEP_NEXT;
	if (r->done && claimed && !r->id_remains)
		return STEP_DONE;
	return containers_search(op, claimed);
}

static int decide(struct op *op)
{
	struct release_op *r = (struct release_op *)op;
	const struct container_use *use = &op->volume->managed->containers;
	int64_t unused_ms = clock_now_ms() - use->last_used_ms;

	if (is_wanted(op) && (use->holder > 0 || (use->holder < 0 && use->user_count > 0)))
		return then(save(op), STEP_DONE);
	/* Calls with one id never overlap, so no container of it is starting either. */
	while (r->id_remains)
		r->id_remains = containers_drop_mount(op->volume, r->id);
	if (is_wanted(op) && use->user_count > 0) {
		if (unused_ms < op->node->settings->docker_release_ms)
			return then(save(op), STEP_DONE);
		log_warn("volume '%s': releasing it with no Unmount from '%.12s', since no "
			 "container has had it for %lld s",
			 op->volume->name, use->users[0].id, (long long)unused_ms / 1000);
	}
	op->only_inspects = false;
	containers_let_go(&op->node->volumes, op->volume);
	return save(op);
}

static int converge(struct op *op)
{
	return managed_converge(op, ((struct release_op *)op)->target);
}

/* A Mount may have come while a call was slow. */
static int finish(struct op *op)
{
	const struct volume_path *target = containers_vpath(&op->node->volumes, op->volume);

	if (!is_for_containers(op->volume) || (target && vpath_is_known(target)))
		return STEP_DONE;
	free(op->volume->managed->containers.target);
	op->volume->managed->containers.target = NULL;
	op->volume->unsaved = true;
	log_info("volume '%s': released, since no container has it", op->volume->name);
	return STEP_DONE;
}

static const struct sequence release = {
	.steps = { drop_mount, search, decide, converge, finish },
};

static volume_timer_fn on_timer;

static void start_timer(struct node *node, struct volume *volume)
{
	int64_t longest_ms = MAX(node->settings->docker_release_ms / SEARCHES_PER_WAIT, 1);

	if (!is_for_containers(volume))
		return;

	unsigned *searches = &volume->managed->containers.searches;
	if (volume_start_timer(volume, VOLUME_TIMER_RELEASE, node->base,
			       backoff_ms(FIRST_SEARCH_MS, longest_ms, (*searches)++), on_timer,
			       node) < 0)
		log_warn("volume '%s': no memory to watch its containers", volume->name);
}

void release_watch(struct node *node, struct volume *volume)
{
	if (is_for_containers(volume))
		volume->managed->containers.searches = 0;
	start_timer(node, volume);
}

void release_watch_all(struct node *node)
{
	struct volume *volume;

	TAILQ_FOREACH(volume, &node->volumes.list, entry)
		release_watch(node, volume);
}

static void ended(struct op *op)
{
	struct release_op *r = (struct release_op *)op;

	if (op->failed && !stop_has_begun(op->node->stop))
		log_warn("cannot release volume '%s' yet: %s", op->volume->name, op->err.msg);
	(r->done ? release_watch : start_timer)(op->node, op->volume);
	if (r->done)
		r->done(r->arg);
	free(r);
}

static bool submit(struct node *node, struct volume *volume, const char *id,
		   void (*done)(void *arg), void *arg)
{
	struct release_op *r = calloc(1, sizeof *r);
	struct err e;

	if (r) {
		r->op = (struct op){ .node = node, .volume = volume, .only_inspects = true };
		r->done = done;
		r->arg = arg;
		snprintf(r->id, sizeof r->id, "%s", id);
		if (op_submit(&r->op, &release, ended, &e) == 0)
			return true;
	}
	free(r);
	start_timer(node, volume);
	return false;
}

/* A Mount may be waiting for a call or for ownership, with no container yet to show for it. */
static void on_timer(void *node, struct volume *volume)
{
	if (volume->calls > 0 || volume->walk || !node_may_start_work(node))
		start_timer(node, volume);
	else if (is_for_containers(volume))
		submit(node, volume, "", NULL, NULL);
}

bool release_unmount(struct node *node, const char *name, const char *id, void (*done)(void *arg),
		     void *arg)
{
	struct volume *volume = volume_by_name(&node->volumes, name);

	return is_for_containers(volume) && submit(node, volume, id, done, arg);
}
