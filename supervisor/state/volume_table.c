#include "supervisor/state/volume_table.h"

#include <search.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/path.h"
#include "proto/grpc/events.h"

/* An index holds pointers to the `char *` members that are its keys. */
static int compare_keys(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static int compare_prefix(const void *prefix, const void *key)
{
	const char *text = *(char *const *)prefix;

	return strncmp(text, *(char *const *)key, strlen(text));
}

static void *index_find(void *const *index, const char *key, size_t key_offset, comparison_fn_t by)
{
	char **node = key ? tfind(&key, index, by) : NULL;

	return node ? *node - key_offset : NULL;
}

/* Sets *key to a copy of `text`, and enters it. */
static int index_add(void **index, char **key, const char *text)
{
	*key = strdup(text);
	if (*key && tsearch(key, index, compare_keys))
		return 0;
	free(*key);
	*key = NULL;
	return -1;
}

static void index_remove(void **index, char **key)
{
	if (*key)
		tdelete(key, index, compare_keys);
	free(*key);
	*key = NULL;
}

void volume_table_init(struct volume_table *volumes)
{
	*volumes = (struct volume_table){ .writer = NULL };
	TAILQ_INIT(&volumes->list);
}

void volume_table_clear(struct volume_table *volumes)
{
	while (!TAILQ_EMPTY(&volumes->list))
		volume_free(volumes, TAILQ_FIRST(&volumes->list));
	while (!LIST_EMPTY(&volumes->dirs))
		made_dir_free(volumes, LIST_FIRST(&volumes->dirs));
	owned_mounts_clear(volumes);
	text_list_clear(&volumes->staging_roots);
	text_list_clear(&volumes->target_roots);
}

bool volume_table_has_one(const struct volume_table *volumes)
{
	return !TAILQ_EMPTY(&volumes->list) && !TAILQ_NEXT(TAILQ_FIRST(&volumes->list), entry);
}

struct volume *volume_by_id(const struct volume_table *volumes, const char *id)
{
	return index_find(&volumes->by_id, id, offsetof(struct volume, id), compare_keys);
}

struct volume *volume_by_name(const struct volume_table *volumes, const char *name)
{
	return index_find(&volumes->by_name, name, offsetof(struct volume, name), compare_keys);
}

struct volume *volume_new(struct volume_table *volumes, const char *id, const char *name)
{
	struct volume *volume = calloc(1, sizeof *volume);

	if (!volume)
		return NULL;
	TAILQ_INIT(&volume->paths);
	TAILQ_INIT(&volume->queue);
	TAILQ_INIT(&volume->parked);
	TAILQ_INSERT_TAIL(&volumes->list, volume, entry);
	if ((id && volume_set_id(volumes, volume, id) < 0) ||
	    (name && index_add(&volumes->by_name, &volume->name, name) < 0)) {
		volume_free(volumes, volume);
		return NULL;
	}
	return volume;
}

int volume_set_id(struct volume_table *volumes, struct volume *volume, const char *id)
{
	index_remove(&volumes->by_id, &volume->id);
	return id ? index_add(&volumes->by_id, &volume->id, id) : 0;
}

void volume_free(struct volume_table *volumes, struct volume *volume)
{
	while (!TAILQ_EMPTY(&volume->paths))
		vpath_free(volumes, TAILQ_FIRST(&volume->paths));
	TAILQ_REMOVE(&volumes->list, volume, entry);
	index_remove(&volumes->by_id, &volume->id);
	index_remove(&volumes->by_name, &volume->name);
	volume_unmanage(volume);
	free(volume->last_error);
	free(volume->stranded);
	for (size_t i = 0; i < VOLUME_TIMER_COUNT; i++)
		event_release(&volume->timers[i].event);
	free(volume);
}

struct volume_path *vpath_find(const struct volume_table *volumes, const char *path)
{
	return index_find(&volumes->paths_by_path, path, 0, compare_keys);
}

struct volume_path *vpath_within(const struct volume_table *volumes, const char *path)
{
	char prefix[PATH_MAX + 1];

	snprintf(prefix, sizeof prefix, "%s/", path);

	struct volume_path *vpath = vpath_find(volumes, path);
	return vpath ? vpath : index_find(&volumes->paths_by_path, prefix, 0, compare_prefix);
}

struct volume_path *vpath_around(const struct volume_table *volumes, const char *path)
{
	char ancestor[PATH_MAX];

	snprintf(ancestor, sizeof ancestor, "%s", path);
	for (size_t length = strlen(ancestor); length; length = path_parent_length(path, length)) {
		ancestor[length] = '\0';

		struct volume_path *vpath = vpath_find(volumes, ancestor);
		if (vpath)
			return vpath;
	}
	return NULL;
}

struct volume_path *volume_find_path(const struct volume_table *volumes,
				     const struct volume *volume, enum vpath_kind kind,
				     const char *path)
{
	struct volume_path *vpath = vpath_find(volumes, path);

	return vpath && vpath->volume == volume && vpath->kind == kind ? vpath : NULL;
}

struct volume_path *vpath_staging(const struct volume_table *volumes,
				  const struct volume_path *vpath)
{
	return volume_find_path(volumes, vpath->volume, VPATH_STAGING, vpath->record.staging_path);
}

bool vpath_has_staging_mount(const struct volume_table *volumes, const struct volume_path *vpath)
{
	const struct volume_path *staging = vpath_staging(volumes, vpath);

	return staging && staging->record.mount_count > 0;
}

struct volume_path *vpath_scratch(const struct volume_path *target)
{
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &target->volume->paths, entry)
		if (vpath->kind == VPATH_SCRATCH && vpath_is_known(vpath) &&
		    strcmp(vpath->record.healed_target, target->path) == 0)
			return vpath;
	return NULL;
}

static bool is_on_filesystem(const struct volume_path *vpath, const struct mount_view *view)
{
	for (unsigned i = 0; i < vpath->record.mount_count; i++)
		for (unsigned j = 0; j < view->count; j++)
			if (vpath->record.mounts[i].device == view->stacks[j].top.device)
				return vpath->state.phase != PHASE_DOWN;
	return false;
}

const struct volume *volume_sharing(const struct volume_table *volumes,
				    const struct volume_path *vpath)
{
	const struct volume *volume;
	const struct volume_path *other;

	TAILQ_FOREACH(volume, &volumes->list, entry)
		TAILQ_FOREACH(other, &volume->paths, entry)
			if (volume != vpath->volume && is_on_filesystem(other, vpath_view(vpath)))
				return volume;
	return NULL;
}

struct volume_path *scratch_target(const struct volume_table *volumes,
				   const struct volume_path *scratch)
{
	return volume_find_path(volumes, scratch->volume, VPATH_TARGET,
				scratch->record.healed_target);
}

bool scratch_is_spent(const struct volume_table *volumes, const struct volume_path *scratch)
{
	const struct volume_path *target = scratch_target(volumes, scratch);

	return !target || target->state.phase == PHASE_DOWN ||
	       scratch->state.phase == PHASE_TEARDOWN ||
	       (!own_map_is_empty(&target->record.map) && !target->record.isolated);
}

struct volume_path *vpath_new(struct volume_table *volumes, struct volume *volume,
			      enum vpath_kind kind, const char *path)
{
	struct volume_path *vpath = calloc(1, sizeof *vpath);

	if (!vpath || index_add(&volumes->paths_by_path, &vpath->path, path) < 0) {
		free(vpath);
		return NULL;
	}
	vpath->volume = volume;
	vpath->kind = kind;
	/* Staging paths come first: what is done about a target depends on its staging path. */
	if (kind == VPATH_STAGING)
		TAILQ_INSERT_HEAD(&volume->paths, vpath, entry);
	else
		TAILQ_INSERT_TAIL(&volume->paths, vpath, entry);
	return vpath;
}

void vpath_free(struct volume_table *volumes, struct volume_path *vpath)
{
	TAILQ_REMOVE(&vpath->volume->paths, vpath, entry);
	index_remove(&volumes->paths_by_path, &vpath->path);
	vpath_forget_mounts(vpath);
	vpath_forget_keeper(vpath);
	pins_clear(&vpath->observed.dead_filesystems);
	wire_buffer_free(&vpath->record.request);
	wire_buffer_free(&vpath->secret_request);
	secrets_record_clear(&vpath->record.secrets);
	free(vpath->record.staging_path);
	free(vpath->record.healed_target);
	for (int kind = 0; kind < WARNING_COUNT; kind++)
		free(vpath->record.warnings[kind]);
	free(vpath->work.seen);
	free(vpath->observed.users);
	free(vpath);
}

struct made_dir *made_dir_find(const struct volume_table *volumes, const char *path)
{
	return index_find(&volumes->dirs_by_path, path, 0, compare_keys);
}

struct made_dir *made_dir_new(struct volume_table *volumes, const char *path)
{
	struct made_dir *dir = calloc(1, sizeof *dir);

	if (!dir || index_add(&volumes->dirs_by_path, &dir->path, path) < 0) {
		free(dir);
		return NULL;
	}
	LIST_INSERT_HEAD(&volumes->dirs, dir, entry);
	return dir;
}

void made_dir_free(struct volume_table *volumes, struct made_dir *dir)
{
	LIST_REMOVE(dir, entry);
	index_remove(&volumes->dirs_by_path, &dir->path);
	free(dir);
}

static int compare_numbers(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

	return (left > right) - (left < right);
}

struct owned_mount *owned_mount_find(const struct volume_table *volumes, uint64_t number)
{
	struct owned_mount **node =
		tfind(&number, &volumes->owned_mounts_by_number, compare_numbers);

	return node ? *node : NULL;
}

struct owned_mount *owned_mount_new(struct volume_table *volumes, uint64_t number,
				    const char *point)
{
	size_t size = strlen(point) + 1;
	struct owned_mount *owned_mount = calloc(1, sizeof *owned_mount + size);

	if (!owned_mount)
		return NULL;
	owned_mount->number = number;
	memcpy(owned_mount->point, point, size);
	if (!tsearch(owned_mount, &volumes->owned_mounts_by_number, compare_numbers)) {
		free(owned_mount);
		return NULL;
	}
	if (number > volumes->last_owned_mount)
		volumes->last_owned_mount = number;
	LIST_INSERT_HEAD(&volumes->owned_mounts, owned_mount, entry);
	return owned_mount;
}

void owned_mount_free(struct volume_table *volumes, struct owned_mount *owned_mount)
{
	tdelete(owned_mount, &volumes->owned_mounts_by_number, compare_numbers);
	LIST_REMOVE(owned_mount, entry);
	free(owned_mount);
}

void owned_mounts_clear(struct volume_table *volumes)
{
	for (struct owned_mount *owned_mount = LIST_FIRST(&volumes->owned_mounts), *next;
	     owned_mount; owned_mount = next) {
		next = LIST_NEXT(owned_mount, entry);
		owned_mount_free(volumes, owned_mount);
	}
	volumes->has_all_owned_mounts = false;
}
