#include "supervisor/state/volume.h"

#include <string.h>

#include "nsutil/text.h"
#include "proto/grpc/events.h"

void volume_unmanage(struct volume *volume)
{
	struct managed *managed = volume->managed;

	if (!managed)
		return;
	wire_buffer_free(&managed->create_request);
	wire_buffer_free(&managed->capability);
	wire_buffer_free(&managed->context);
	wire_buffer_free(&managed->publish_context);
	wire_buffer_free(&managed->secrets);
	secrets_record_clear(&managed->secrets_record);
	free(managed->node_id);
	free(managed->containers.target);
	free(managed->containers.users);
	free(managed);
	volume->managed = NULL;
}

struct container_user *container_user_new(struct container_use *use, const char *id)
{
	struct container_user *users = reallocarray(use->users, use->user_count + 1, sizeof *users);

	if (!users)
		return NULL;
	use->users = users;

	struct container_user *user = &users[use->user_count++];
	*user = (struct container_user){ .mounts = 0 };
	memcpy(user->id, id, strnlen(id, CONTAINER_ID_MAX));
	return user;
}

const char *volume_label(const struct volume *volume)
{
	return volume->name ? volume->name : volume->id;
}

bool volume_is_busy(const struct volume *volume)
{
	return !TAILQ_EMPTY(&volume->queue) || !TAILQ_EMPTY(&volume->parked) || volume->walk;
}

bool volume_has_work(const struct volume *volume)
{
	return volume->working_ops > 0 || volume->walk;
}

bool volume_has_fuse(const struct volume *volume)
{
	const struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry)
		if (vpath_has_fuse(vpath))
			return true;
	return false;
}

bool volume_is_hung(const struct volume *volume)
{
	const struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry)
		if (vpath->observed.probe_result == MOUNT_HUNG)
			return true;
	return false;
}

bool volume_awaits_probe(const struct volume *volume)
{
	const struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		const struct path_observed *observed = &vpath->observed;
		bool no_finding = observed->probe_result == MOUNT_UNKNOWN ||
				  (observed->probe_result == MOUNT_OK && !observed->seen_working);

		if (no_finding && vpath->state.phase == PHASE_UP && vpath->record.mount_count > 0 &&
		    observed->by_table != MOUNT_MISSING)
			return true;
	}
	return false;
}

bool volume_is_known(const struct volume *volume)
{
	const struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry)
		if (vpath_is_known(vpath))
			return true;
	return volume->managed;
}

enum volume_state volume_state(const struct volume *volume)
{
	enum volume_state state = machine_state(
		LEVEL_ATTACH, volume->managed ? volume->managed->attachment.phase : PHASE_UP);
	const struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry)
		if (vpath->state.phase != PHASE_DOWN && vpath->kind != VPATH_SCRATCH &&
		    vpath_state(vpath) > state)
			state = vpath_state(vpath);
	return state;
}

const char *volume_pending_call(const struct volume *volume)
{
	const struct managed *managed = volume->managed;

	if (!managed || managed->create_failed)
		return NULL;
	if (!volume->id)
		return "create";
	if (managed->controller_size > 0 && managed->goal != GOAL_DELETED)
		return "expand";
	if (managed->goal == GOAL_ATTACHED)
		return managed->attachment.phase == PHASE_UP ? NULL : "attach";
	if (managed->attachment.phase != PHASE_DOWN)
		return "detach";
	return managed->goal == GOAL_DELETED ? "delete" : NULL;
}

static void on_timer(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct volume_timer *timer = arg;

	timer->due(timer->arg, timer->volume);
}

int volume_start_timer(struct volume *volume, enum volume_timer_kind kind, struct event_base *base,
		       int64_t delay_ms, volume_timer_fn *due, void *arg)
{
	struct volume_timer *timer = &volume->timers[kind];

	*timer = (struct volume_timer){ timer->event ?: evtimer_new(base, on_timer, timer), due,
					arg, volume };
	return timer->event ? timer_start(timer->event, delay_ms) : -1;
}

bool volume_has_unfinished_heal(const struct volume *volume)
{
	const struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		const struct pins *pins = &vpath->observed.dead_filesystems;

		if (vpath->state.phase != PHASE_UP || vpath->observed.probe_result != MOUNT_OK)
			continue;
		for (unsigned i = 0; i < pins->count; i++)
			if (!pins->list[i].settled)
				return true;
	}
	return false;
}

void volume_set_error(struct volume *volume, const char *text)
{
	char line[sizeof((struct err *)0)->msg];

	free(volume->last_error);
	volume->last_error =
		text ? strdup(text_escape(line, sizeof line, text, strlen(text))) : NULL;
}
