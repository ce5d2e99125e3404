#include "supervisor/volume/managed/containers.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/clock.h"
#include "nsutil/hash.h"
#include "supervisor/volume/inspect.h"
#include "supervisor/volume/managed/managed.h"

/* Not in the state directory: whoever deletes that would delete through the mounts. */
#define DEFAULT_TARGET_DIR "/run/nssup/targets"
/* No volume's name begins with a dot, so no staging path is in the way. */
#define TARGET_DIR_IN_ROOT ".docker"

int containers_target(const struct node *node, const char *name, char out[PATH_MAX], struct err *e)
{
	const struct volume *volume = volume_by_name(&node->volumes, name);
	const struct volume_path *known = volume ? containers_vpath(&node->volumes, volume) : NULL;
	const struct root *root =
		roots_first(&node->roots, LEVEL_PUBLISH) ?: roots_first(&node->roots, LEVEL_STAGE);
	char path[2 * PATH_MAX];

	/* The roots may have changed since. */
	if (known) {
		snprintf(out, PATH_MAX, "%s", known->path);
		return 0;
	}
	if (root)
		snprintf(path, sizeof path, "%s/" TARGET_DIR_IN_ROOT "/%s", root->path, name);
	else
		snprintf(path, sizeof path, DEFAULT_TARGET_DIR "/%016llx/%s",
			 (unsigned long long)hash_text(HASH_START, node->state_dir), name);
	return node_match_path(node, LEVEL_PUBLISH, WIRE_SPAN(path, strlen(path)), out, e);
}

struct volume_path *containers_vpath(const struct volume_table *volumes,
				     const struct volume *volume)
{
	const char *path = volume->managed ? volume->managed->containers.target : NULL;

	return volume_find_path(volumes, volume, VPATH_TARGET, path);
}

static struct container_user *find_user(const struct managed *managed, const char *id)
{
	const struct container_use *use = &managed->containers;

	for (size_t i = 0; i < use->user_count; i++)
		if (strcmp(use->users[i].id, id) == 0)
			return &use->users[i];
	return NULL;
}

int containers_add_user(struct op *op, const char *id, const char *target)
{
	struct managed *managed = op->volume->managed;
	struct container_use *use = &managed->containers;
	struct container_user *user = find_user(managed, id);

	if (!user && (use->user_count == CONTAINER_USERS_MAX || strlen(id) > CONTAINER_ID_MAX))
		return err_set(&op->err, ERR_STATE, 0, "it can have %d users, with ids of %d bytes",
			       CONTAINER_USERS_MAX, CONTAINER_ID_MAX);

	char *copy = strdup(target);
	if (!copy)
		return err_nomem(&op->err);
	free(use->target);
	use->target = copy;
	if (!user && !(user = container_user_new(use, id)))
		return err_nomem(&op->err);
	user->mounts++;
	user->seen = false;
	use->last_used_ms = clock_now_ms();
	use->own_attachment = use->own_attachment || managed->goal != GOAL_ATTACHED;
	return 0;
}

bool containers_drop_mount(struct volume *volume, const char *id)
{
	struct container_use *use = &volume->managed->containers;
	struct container_user *user = find_user(volume->managed, id);

	if (!user)
		return false;
	volume->unsaved = true;
	if (--user->mounts > 0)
		return true;
	*user = use->users[--use->user_count];
	return false;
}

struct mount_check {
	const char *id;
	pid_t engine;
};

static int require_working(struct op *op)
{
	struct mount_check *s = op_state(op);
	struct volume_path *target = containers_vpath(&op->node->volumes, op->volume);

	if (!target || !target->state.wanted || target->state.phase != PHASE_UP ||
	    !find_user(op->volume->managed, s->id))
		return err_set(&op->err, ERR_PENDING, 0, "it has been unpublished meanwhile");
	return probe_and_require_working(op, target);
}

static int ask_if_visible(struct op *op)
{
	struct mount_check *s = op_state(op);
	struct job job = { .kind = JOB_VISIBLE, .viewer = s->engine };

	return op_job(op, &job, op->volume->managed->containers.target, "");
}

static int require_visible(struct op *op)
{
	struct container_use *use = &op->volume->managed->containers;

	if (op_check_job(op) < 0)
		return -1;
	use->last_used_ms = clock_now_ms();
	if (op->result->visible)
		return STEP_NEXT;
	return err_set(&op->err, ERR_STATE, 0,
		       "its mount at '%s' has not reached the engine's mount namespace, so the "
		       "container would write to the node's own disk; run nssup in that namespace, "
		       "or give a --target-root that is shared with it",
		       use->target);
}

int containers_check_mount(struct op *op, const char *id, pid_t engine)
{
	static const struct sequence check = {
		.steps = { require_working, ask_if_visible, require_visible },
	};

	return op_run(op, &check, (struct mount_check){ .id = id, .engine = engine });
}

static void add_directory(struct bind_search *search, dev_t device, uint64_t hash)
{
	if (search->directory_count < BIND_DIRECTORIES_MAX)
		search->directories[search->directory_count++] =
			(struct shown_directory){ device, hash };
}

/* A container keeps its bind when the target is healed, and when it is unmounted. */
static void add_directories(struct bind_search *search, const struct volume_path *target)
{
	const struct mount_stack *stack = mount_view_find(vpath_view(target), "");
	const struct path_record *record = &target->record;
	const struct pins *dead = &target->observed.dead_filesystems;

	if (stack) {
		add_directory(search, stack->top.device, stack->top.directory_hash);
		add_directory(search, stack->bottom.device, stack->bottom.directory_hash);
	}
	if (record->mount_count > 0 && !*record->mounts[0].below &&
	    !(stack && stack->top.device == record->mounts[0].device))
		add_directory(search, record->mounts[0].device, record->mounts[0].root_hash);
	for (unsigned i = 0; i < dead->count; i++)
		add_directory(search, dead->list[i].device, dead->list[i].directory_hash);
}

static int start_search(struct op *op)
{
	struct container_use *use = &op->volume->managed->containers;
	struct volume_path *target = containers_vpath(&op->node->volumes, op->volume), *vpath;
	struct job job = { .kind = JOB_BINDS,
			   .binds = { .thorough = *(bool *)op_state(op), .likely = use->holder } };

	if (!is_inspected(target, INSPECT_MOUNTS))
		return then(inspect(op, target, INSPECT_MOUNTS), STEP_AGAIN);
	add_directories(&job.binds, target);
	if (job.binds.directory_count == 0) {
		use->holder = target->state.established ? -1 : 0;
		return STEP_DONE;
	}
	TAILQ_FOREACH(vpath, &op->volume->paths, entry)
		if (job.binds.path_count < BIND_PATHS_MAX)
			job.binds.paths[job.binds.path_count++] =
				hash_text(HASH_START, vpath->path);
	return op_job(op, &job, target->path, "");
}

static int take_holder(struct op *op)
{
	struct container_use *use = &op->volume->managed->containers;

	if (op_check_job(op) < 0)
		return err_wrap(&op->err, "cannot tell whether a container has it");
	use->holder = op->result->binder;
	if (use->holder == 0)
		return STEP_NEXT;
	use->last_used_ms = clock_now_ms();
	for (size_t i = 0; i < use->user_count; i++) {
		op->volume->unsaved = op->volume->unsaved || !use->users[i].seen;
		use->users[i].seen = true;
	}
	return STEP_NEXT;
}

int containers_search(struct op *op, bool thorough)
{
	static const struct sequence search = { .steps = { start_search, take_holder } };

	return op_push(op, &search, &thorough, sizeof thorough);
}

/* Whether the data of a volume that an engine still claims is at stake. */
static bool deletes_claimed(const struct op *op)
{
	return *(bool *)op_state(op) && op->volume->managed->containers.user_count > 0;
}

static int search_for_command(struct op *op)
{
	return containers_search(op, deletes_claimed(op));
}

static int refuse_if_used(struct op *op)
{
	const struct container_use *use = &op->volume->managed->containers;
	int64_t left_ms =
		use->last_used_ms + op->node->settings->docker_release_ms - clock_now_ms();

	if (use->holder > 0)
		return err_set(&op->err, ERR_CONFLICT, 0,
			       "it is in use by process %d; stop that container first",
			       use->holder);
	for (size_t i = 0; i < use->user_count; i++)
		if (!use->users[i].seen && left_ms > 0)
			return err_set(&op->err, ERR_CONFLICT, 0,
				       "it is in use by '%.12s', whose container may be starting; "
				       "stop that, or try again in %lld s",
				       use->users[i].id, (long long)left_ms / 1000 + 1);
	if (use->holder < 0 && deletes_claimed(op))
		return err_set(&op->err, ERR_CONFLICT, 0,
			       "it is in use by '%.12s', for all that nssup can see; if that "
			       "container has gone, run 'nssup volume detach' first",
			       use->users[0].id);
	return STEP_NEXT;
}

int containers_require_none(struct op *op, bool deletes)
{
	static const struct sequence check = { .steps = { search_for_command, refuse_if_used } };
	const struct volume_path *target = containers_vpath(&op->node->volumes, op->volume);

	return target && target->state.wanted ? op_run(op, &check, deletes) : STEP_NEXT;
}

void containers_let_go(struct volume_table *volumes, struct volume *volume)
{
	struct managed *managed = volume->managed;
	struct volume_path *target = containers_vpath(volumes, volume);

	managed->containers.user_count = 0;
	if (target)
		managed_give_up_path(target);
	if (managed->containers.own_attachment && managed->goal == GOAL_ATTACHED)
		managed->goal = GOAL_CREATED;
	managed->containers.own_attachment = false;
	volume->unsaved = true;
}

static void let_go_after_reboot(struct volume_table *volumes, struct volume *volume)
{
	struct managed *managed = volume->managed;
	struct volume_path *vpath;

	containers_let_go(volumes, volume);

	/* Else recovery would stage it again. */
	bool unstages = true;
	TAILQ_FOREACH(vpath, &volume->paths, entry)
		unstages = unstages && !(vpath->kind == VPATH_TARGET && vpath->state.wanted);
	TAILQ_FOREACH(vpath, &volume->paths, entry)
		if (unstages && vpath->kind == VPATH_STAGING)
			managed_give_up_path(vpath);
	/* Another host may have taken it, so a Mount that comes before the detach attaches anew. */
	if (managed->goal != GOAL_ATTACHED && managed->attachment.phase == PHASE_UP)
		state_change(&managed->attachment, EVENT_SETUP_BEGUN);
}

void containers_note_reboot(struct volume_table *volumes, const struct mount_table *table)
{
	struct volume *volume;
	struct mount_view view;

	TAILQ_FOREACH(volume, &volumes->list, entry) {
		if (!volume->managed || !volume->managed->containers.target)
			continue;
		mount_table_view(table, volume->managed->containers.target, &view);
		if (view.count == 0)
			let_go_after_reboot(volumes, volume);
	}
}

void containers_note_start(struct volume_table *volumes)
{
	struct volume *volume;

	TAILQ_FOREACH(volume, &volumes->list, entry) {
		const struct volume_path *target = containers_vpath(volumes, volume);

		if (!target)
			continue;
		volume->managed->containers.last_used_ms = clock_now_ms();
		if (!target->state.established)
			volume->managed->containers.user_count = 0;
	}
}

bool containers_await_mount(const struct volume_table *volumes, const struct volume *volume)
{
	const struct container_use *use = &volume->managed->containers;
	const struct volume_path *target = containers_vpath(volumes, volume), *vpath;

	if (!use->own_attachment || !target || !target->state.wanted)
		return false;
	TAILQ_FOREACH(vpath, &volume->paths, entry)
		if (vpath->work.planned == RECOVERY_AWAIT_CALLER)
			return true;
	return use->user_count == 0 && !target->state.established;
}
