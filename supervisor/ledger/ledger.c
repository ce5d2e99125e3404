#include "supervisor/ledger/ledger.h"

#include <search.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/path.h"
#include "nsutil/text.h"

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

void ledger_init(struct ledger *ledger)
{
	*ledger = (struct ledger){ .store = NULL };
	TAILQ_INIT(&ledger->volumes);
}

void ledger_clear(struct ledger *ledger)
{
	while (!TAILQ_EMPTY(&ledger->volumes))
		volume_free(ledger, TAILQ_FIRST(&ledger->volumes));
	while (!LIST_EMPTY(&ledger->dirs))
		made_dir_free(ledger, LIST_FIRST(&ledger->dirs));
	ledger_forget_deeds(ledger);
	text_list_clear(&ledger->staging_roots);
	text_list_clear(&ledger->target_roots);
}

struct volume *ledger_by_id(const struct ledger *ledger, const char *id)
{
	return index_find(&ledger->by_id, id, offsetof(struct volume, id), compare_keys);
}

struct volume *ledger_by_name(const struct ledger *ledger, const char *name)
{
	return index_find(&ledger->by_name, name, offsetof(struct volume, name), compare_keys);
}

struct volume *volume_new(struct ledger *ledger, const char *id, const char *name)
{
	struct volume *volume = calloc(1, sizeof *volume);

	if (!volume)
		return NULL;
	TAILQ_INIT(&volume->sites);
	TAILQ_INIT(&volume->queue);
	TAILQ_INIT(&volume->parked);
	TAILQ_INSERT_TAIL(&ledger->volumes, volume, entry);
	if ((id && volume_set_id(ledger, volume, id) < 0) ||
	    (name && index_add(&ledger->by_name, &volume->name, name) < 0)) {
		volume_free(ledger, volume);
		return NULL;
	}
	return volume;
}

int volume_set_id(struct ledger *ledger, struct volume *volume, const char *id)
{
	index_remove(&ledger->by_id, &volume->id);
	return id ? index_add(&ledger->by_id, &volume->id, id) : 0;
}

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
	free(managed->node_id);
	free(managed);
	volume->managed = NULL;
}

void volume_free(struct ledger *ledger, struct volume *volume)
{
	while (!TAILQ_EMPTY(&volume->sites))
		site_free(ledger, TAILQ_FIRST(&volume->sites));
	TAILQ_REMOVE(&ledger->volumes, volume, entry);
	index_remove(&ledger->by_id, &volume->id);
	index_remove(&ledger->by_name, &volume->name);
	volume_unmanage(volume);
	free(volume->last_error);
	free(volume->stranded);
	free(volume);
}

const char *volume_label(const struct volume *volume)
{
	return volume->name ? volume->name : volume->id;
}

bool volume_is_busy(const struct volume *volume)
{
	return !TAILQ_EMPTY(&volume->queue) || !TAILQ_EMPTY(&volume->parked) || volume->walk;
}

bool volume_is_known(const struct volume *volume)
{
	const struct site *site;

	TAILQ_FOREACH(site, &volume->sites, entry)
		if (site_is_known(site))
			return true;
	return volume->managed;
}

enum volume_state volume_state(const struct volume *volume)
{
	enum volume_state state = machine_state(
		LEVEL_ATTACH, volume->managed ? volume->managed->attachment : PHASE_UP);
	const struct site *site;

	TAILQ_FOREACH(site, &volume->sites, entry)
		if (site->phase != PHASE_DOWN && !site->stands_for && site_state(site) > state)
			state = site_state(site);
	return state;
}

void volume_set_error(struct volume *volume, const char *text)
{
	char line[sizeof((struct err *)0)->msg];

	free(volume->last_error);
	volume->last_error =
		text ? strdup(text_escape(line, sizeof line, text, strlen(text))) : NULL;
}

struct site *ledger_site(const struct ledger *ledger, const char *path)
{
	return index_find(&ledger->sites_by_path, path, 0, compare_keys);
}

struct site *ledger_site_within(const struct ledger *ledger, const char *path)
{
	char prefix[PATH_MAX + 1];

	snprintf(prefix, sizeof prefix, "%s/", path);

	struct site *site = ledger_site(ledger, path);
	return site ? site : index_find(&ledger->sites_by_path, prefix, 0, compare_prefix);
}

struct site *ledger_site_around(const struct ledger *ledger, const char *path)
{
	char ancestor[PATH_MAX];

	snprintf(ancestor, sizeof ancestor, "%s", path);
	for (size_t length = strlen(ancestor); length; length = path_parent_length(path, length)) {
		ancestor[length] = '\0';

		struct site *site = ledger_site(ledger, ancestor);
		if (site)
			return site;
	}
	return NULL;
}

struct site *volume_site(const struct ledger *ledger, const struct volume *volume, enum level level,
			 const char *path)
{
	struct site *site = ledger_site(ledger, path);

	return site && site->volume == volume && site->level == level ? site : NULL;
}

struct site *site_new(struct ledger *ledger, struct volume *volume, enum level level,
		      const char *path)
{
	struct site *site = calloc(1, sizeof *site);

	if (!site || index_add(&ledger->sites_by_path, &site->path, path) < 0) {
		free(site);
		return NULL;
	}
	site->volume = volume;
	site->level = level;
	/* Staging paths come first: what is done about a target depends on its staging path. */
	if (level == LEVEL_STAGE)
		TAILQ_INSERT_HEAD(&volume->sites, site, entry);
	else
		TAILQ_INSERT_TAIL(&volume->sites, site, entry);
	return site;
}

void site_free(struct ledger *ledger, struct site *site)
{
	TAILQ_REMOVE(&site->volume->sites, site, entry);
	index_remove(&ledger->sites_by_path, &site->path);
	site_forget_mounts(site);
	pins_keep(&site->stale, NULL, 0);
	wire_buffer_free(&site->request);
	wire_buffer_free(&site->secret_request);
	free(site->staging_path);
	free(site->stands_for);
	free(site->seen);
	free(site);
}

bool site_is_known(const struct site *site)
{
	return site->wanted || site->phase != PHASE_DOWN;
}

void site_give_up(struct site *site)
{
	site->phase = PHASE_DOWN;
	site->wanted = site->established = site->daemon_died = site->inherited = false;
}

enum volume_state site_state(const struct site *site)
{
	/* A target that is down says nothing of its staging path. */
	return machine_state(site->phase == PHASE_DOWN ? LEVEL_STAGE : site->level, site->phase);
}

int site_set_staging(struct site *target, const char *staging_path)
{
	char *copy = staging_path ? strdup(staging_path) : NULL;

	if (staging_path && !copy)
		return -1;
	free(target->staging_path);
	target->staging_path = copy;
	return 0;
}

bool site_is_target_of(const struct site *target, const struct site *staging)
{
	return target->staging_path && strcmp(target->staging_path, staging->path) == 0;
}

void site_forget_mounts(struct site *site)
{
	while (site->mount_count > 0)
		free(site->mounts[--site->mount_count].below);
	free(site->mounts);
	site->mounts = NULL;
}

int site_add_mount(struct site *site, const struct recorded_mount *mount)
{
	struct recorded_mount *mounts =
		reallocarray(site->mounts, site->mount_count + 1, sizeof *mounts);

	if (!mounts)
		return -1;
	site->mounts = mounts;
	mounts[site->mount_count] = *mount;
	mounts[site->mount_count].below = strdup(mount->below);
	if (!mounts[site->mount_count].below)
		return -1;
	site->mount_count++;
	return 0;
}

struct made_dir *ledger_dir(const struct ledger *ledger, const char *path)
{
	return index_find(&ledger->dirs_by_path, path, 0, compare_keys);
}

struct made_dir *made_dir_new(struct ledger *ledger, const char *path)
{
	struct made_dir *dir = calloc(1, sizeof *dir);

	if (!dir || index_add(&ledger->dirs_by_path, &dir->path, path) < 0) {
		free(dir);
		return NULL;
	}
	LIST_INSERT_HEAD(&ledger->dirs, dir, entry);
	return dir;
}

void made_dir_free(struct ledger *ledger, struct made_dir *dir)
{
	LIST_REMOVE(dir, entry);
	index_remove(&ledger->dirs_by_path, &dir->path);
	free(dir);
}

static int compare_numbers(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

	return (left > right) - (left < right);
}

struct deed *ledger_deed(const struct ledger *ledger, uint64_t number)
{
	struct deed **node = tfind(&number, &ledger->deeds_by_number, compare_numbers);

	return node ? *node : NULL;
}

struct deed *deed_new(struct ledger *ledger, uint64_t number, const char *point)
{
	size_t size = strlen(point) + 1;
	struct deed *deed = calloc(1, sizeof *deed + size);

	if (!deed)
		return NULL;
	deed->number = number;
	memcpy(deed->point, point, size);
	if (!tsearch(deed, &ledger->deeds_by_number, compare_numbers)) {
		free(deed);
		return NULL;
	}
	if (number > ledger->last_deed)
		ledger->last_deed = number;
	LIST_INSERT_HEAD(&ledger->deeds, deed, entry);
	return deed;
}

void deed_free(struct ledger *ledger, struct deed *deed)
{
	tdelete(deed, &ledger->deeds_by_number, compare_numbers);
	LIST_REMOVE(deed, entry);
	free(deed);
}

void ledger_forget_deeds(struct ledger *ledger)
{
	for (struct deed *deed = LIST_FIRST(&ledger->deeds), *next; deed; deed = next) {
		next = LIST_NEXT(deed, entry);
		deed_free(ledger, deed);
	}
	ledger->has_all_deeds = false;
}
