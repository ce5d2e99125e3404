#include "supervisor/state/checkpoint/records.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/path.h"
#include "proto/checkpoint.pb-c.h"
#include "proto/csi.h"

static bool is_text(ProtobufCBinaryData bytes, size_t limit)
{
	return bytes.len < limit && (bytes.len == 0 || !memchr(bytes.data, '\0', bytes.len));
}

/* `bytes` must have passed is_text() for PATH_MAX. NULL if it is empty. */
static char *as_text(char out[PATH_MAX], ProtobufCBinaryData bytes)
{
	if (bytes.len == 0)
		return NULL;
	memcpy(out, bytes.data, bytes.len);
	out[bytes.len] = '\0';
	return out;
}

static bool is_clean_path(ProtobufCBinaryData bytes)
{
	char clean[PATH_MAX];
	struct err e;

	return bytes.len > 1 && path_clean(clean, (const char *)bytes.data, bytes.len, &e) == 0 &&
	       strlen(clean) == bytes.len;
}

static bool vpath_is_valid(const Nssup__Checkpoint__VolumePath *vpath)
{
	for (size_t i = 0; i < vpath->n_mounts; i++)
		if (vpath->mounts[i]->below.len > 0 && !is_clean_path(vpath->mounts[i]->below))
			return false;
	return is_clean_path(vpath->path) && vpath->n_mounts <= MOUNT_VIEW_MAX &&
	       (vpath->staging_path.len == 0 || is_clean_path(vpath->staging_path)) &&
	       (vpath->healed_target.len == 0 || is_clean_path(vpath->healed_target)) &&
	       (unsigned)vpath->phase < PHASE_COUNT &&
	       (unsigned)vpath->ownership <= OWNERSHIP_STARTED &&
	       (!vpath->spec || ((unsigned)vpath->spec->change <= OWN_CHANGE_ROOT_ONLY &&
				 (unsigned)vpath->spec->method <= OWN_METHOD_AUTO));
}

static bool containers_are_valid(const Nssup__Checkpoint__Managed *managed)
{
	for (size_t i = 0; i < managed->n_container_users; i++)
		if (!is_text(managed->container_users[i]->id, CONTAINER_ID_MAX + 1) ||
		    managed->container_users[i]->mounts == 0)
			return false;
	return managed->n_container_users <= CONTAINER_USERS_MAX &&
	       (managed->container_target.len == 0 || is_clean_path(managed->container_target));
}

static bool volume_is_valid(const Nssup__Checkpoint__Volume *volume)
{
	const Nssup__Checkpoint__Managed *managed = volume->managed;

	for (size_t i = 0; i < volume->n_paths; i++)
		if (!vpath_is_valid(volume->paths[i]))
			return false;
	if (managed &&
	    (volume->name.len == 0 || (unsigned)managed->goal > GOAL_DELETED ||
	     (unsigned)managed->attachment >= PHASE_COUNT || !containers_are_valid(managed)))
		return false;
	return is_text(volume->id, PATH_MAX) && is_text(volume->name, PATH_MAX) &&
	       (volume->id.len > 0 || (volume->name.len > 0 && (managed || !volume->n_paths)));
}

/* Exactly as large as its content, since there is one for every path. */
static int keep(struct wire_buffer *buffer, ProtobufCBinaryData bytes)
{
	return wire_buffer_set(buffer, WIRE_SPAN(bytes.data, bytes.len));
}

static void take_digest(struct secrets_record *record, bool had_secrets,
			const Nssup__Checkpoint__SecretsDigest *message)
{
	struct secrets_digest *digest = &record->digest;

	record->predates_digests = had_secrets && !message;
	if (!had_secrets || !message)
		return;
	record->only_tokens = message->only_tokens;
	record->in_store = message->in_store;
	digest->known = message->salt.len == sizeof digest->salt &&
			message->hash.len == sizeof digest->hash;
	if (digest->known) {
		memcpy(digest->salt, message->salt.data, sizeof digest->salt);
		memcpy(digest->hash, message->hash.data, sizeof digest->hash);
	}
}

static int take_mounts(struct volume_path *vpath, const Nssup__Checkpoint__VolumePath *message)
{
	for (size_t i = 0; i < message->n_mounts; i++) {
		const Nssup__Checkpoint__Mount *from = message->mounts[i];
		char below[PATH_MAX];
		struct recorded_mount mount = { .below = as_text(below, from->below) ? below : "",
						.device = from->device,
						.root_hash = from->root_hash,
						.fs_writable = from->fs_writable };

		snprintf(mount.fs_type, sizeof mount.fs_type, "%s", from->fs_type);
		if (vpath_add_mount(vpath, &mount) < 0)
			return -1;
	}
	for (size_t i = 0; i < message->n_dead_mounts; i++) {
		const Nssup__Checkpoint__DeadMount *dead = message->dead_mounts[i];

		pins_add(&vpath->observed.dead_filesystems,
			 (struct pin){ dead->device, dead->directory_hash, dead->mount_id, .fd = -1,
				       .settled = dead->settled });
	}
	return 0;
}

static int take_warnings(struct volume_path *vpath, const Nssup__Checkpoint__VolumePath *message)
{
	for (size_t kind = 0; kind < message->n_warnings && kind < WARNING_COUNT; kind++) {
		ProtobufCBinaryData text = message->warnings[kind];

		if (text.len > 0 && text.data[0] &&
		    !(vpath->record.warnings[kind] = strndup((char *)text.data, text.len)))
			return -1;
	}
	return 0;
}

static int take_keeper(struct keeper_record *record, const Nssup__Checkpoint__Keeper *message)
{
	if (!message || !message->id)
		return 0;
	*record = (struct keeper_record){ .id = message->id,
					  .source_hash = message->source_hash,
					  .deaths = message->deaths,
					  .failed_count = message->failed_count };
	for (size_t i = 0; i < message->n_failed_files && i < KEEPER_FILES_MAX; i++) {
		ProtobufCBinaryData name = message->failed_files[i];
		AUTO_FREE char *text = strndup(name.len ? (char *)name.data : "", name.len);

		if (!text || text_list_add(&record->failed_files, text) < 0)
			return -1;
	}
	return 0;
}

static int take_vpath(struct volume_table *volumes, struct volume *volume,
		      const Nssup__Checkpoint__VolumePath *message)
{
	const Nssup__Checkpoint__OwnershipSpec *spec = message->spec;
	const Nssup__Checkpoint__IdMap *map = message->map;
	char path[PATH_MAX];
	struct volume_path *vpath = vpath_find(volumes, as_text(path, message->path));

	/* The record that took the path from its earlier holder may have been lost. */
	if (vpath)
		vpath_free(volumes, vpath);
	enum vpath_kind kind = message->is_target ? VPATH_TARGET : VPATH_STAGING;
	if (message->is_target && message->healed_target.len > 0)
		kind = VPATH_SCRATCH;
	vpath = vpath_new(volumes, volume, kind, path);
	if (!vpath)
		return -1;
	vpath->state = (struct level_state){ .phase = (enum phase)message->phase,
					     .wanted = message->wanted,
					     .established = message->established,
					     .daemon_died = message->daemon_died,
					     .inherited = message->inherited };
	vpath->record.asked_read_only = message->asked_read_only;
	vpath->record.height = message->height;
	vpath->record.republishes = message->republishes;
	vpath->record.isolated = message->isolated;
	vpath->record.local = message->local;
	vpath->record.traits = (struct traits){ .block = message->block,
						.read_only = message->read_only,
						.ephemeral = message->ephemeral,
						.shareable = message->shareable,
						.keep = message->keep,
						.had_secrets = message->had_secrets };
	take_digest(&vpath->record.secrets, message->had_secrets, message->secrets_digest);
	vpath->record.ownership = (enum ownership)message->ownership;
	if (spec)
		vpath->record.ownership_spec =
			(struct ownership_spec){ .has_owner = spec->has_owner,
						 .owner = spec->owner,
						 .has_group = spec->has_group,
						 .group = spec->group,
						 .has_mode = spec->has_mode,
						 .mode = spec->mode & 07777,
						 .change = (enum own_change)spec->change,
						 .method = (enum own_method)spec->method,
						 .group_only_by_map = spec->group_only_by_map };
	if (map)
		vpath->record.map = (struct own_map){ { map->owner_on_disk, map->owner_shown },
						      { map->group_on_disk, map->group_shown } };
	vpath->record.idmapped = message->idmapped;
	if (vpath_set_staging(vpath, as_text(path, message->staging_path)) < 0 ||
	    keep(&vpath->record.request, message->request) < 0)
		return -1;
	if (as_text(path, message->healed_target) && !(vpath->record.healed_target = strdup(path)))
		return -1;
	if (take_warnings(vpath, message) < 0 ||
	    take_keeper(&vpath->record.keeper, message->keeper) < 0)
		return -1;
	return take_mounts(vpath, message);
}

static int take_containers(struct container_use *use, const Nssup__Checkpoint__Managed *message)
{
	char text[PATH_MAX];

	use->own_attachment = message->attached_for_containers;
	if (as_text(text, message->container_target) && !(use->target = strdup(text)))
		return -1;
	for (size_t i = 0; i < message->n_container_users; i++) {
		const Nssup__Checkpoint__ContainerUser *recorded = message->container_users[i];
		struct container_user *user =
			container_user_new(use, as_text(text, recorded->id) ?: "");

		if (!user)
			return -1;
		user->mounts = recorded->mounts;
		user->seen = recorded->seen;
	}
	return 0;
}

static int take_managed(struct volume *volume, const Nssup__Checkpoint__Managed *message)
{
	struct managed *managed = volume->managed = calloc(1, sizeof *managed);

	if (!managed)
		return -1;
	managed->goal = (enum managed_goal)message->goal;
	managed->attachment.phase = (enum phase)message->attachment;
	managed->imported = message->imported;
	managed->create_failed = message->create_failed;
	managed->had_secrets = message->had_secrets;
	take_digest(&managed->secrets_record, message->had_secrets, message->secrets_digest);
	managed->created = message->created;
	managed->size = message->size;
	managed->controller_size = message->controller_size;
	managed->node_size = message->node_size;
	if (take_containers(&managed->containers, message) < 0)
		return -1;
	if (*message->node_id && !(managed->node_id = strdup(message->node_id)))
		return -1;
	if (keep(&managed->create_request, message->create_request) < 0 ||
	    keep(&managed->capability, message->capability) < 0 ||
	    keep(&managed->context, message->context) < 0)
		return -1;
	return keep(&managed->publish_context, message->publish_context);
}

static int take_volume(struct volume_table *volumes, const Nssup__Checkpoint__Volume *message)
{
	char id_text[PATH_MAX], name_text[PATH_MAX];
	const char *id = as_text(id_text, message->id), *name = as_text(name_text, message->name);
	struct volume *volume;

	if ((volume = volume_by_name(volumes, name)))
		volume_free(volumes, volume);
	if ((volume = volume_by_id(volumes, id)))
		volume_free(volumes, volume);
	if (message->n_paths == 0 && !message->managed)
		return 0;

	volume = volume_new(volumes, id, name);
	if (!volume || (message->managed && take_managed(volume, message->managed) < 0))
		return -1;
	volume->recorded = true;
	volume_set_error(volume, *message->last_error ? message->last_error : NULL);
	for (size_t i = 0; i < message->n_paths; i++)
		if (take_vpath(volumes, volume, message->paths[i]) < 0)
			return -1;
	return 0;
}

/* A path keeps its place among the volume's others. */
static int take_changed_vpath(struct volume_table *volumes, struct volume *volume,
			      const Nssup__Checkpoint__VolumePath *message)
{
	char path[PATH_MAX];
	struct volume_path *old = vpath_find(volumes, as_text(path, message->path));
	struct volume_path *next = old && old->volume == volume ? TAILQ_NEXT(old, entry) : NULL;

	if (take_vpath(volumes, volume, message) < 0)
		return -1;

	struct volume_path *vpath = vpath_find(volumes, path);
	if (!vpath_is_known(vpath)) {
		vpath_free(volumes, vpath);
	} else if (next) {
		TAILQ_REMOVE(&volume->paths, vpath, entry);
		TAILQ_INSERT_BEFORE(next, vpath, entry);
	}
	return 0;
}

static int take_volume_change(struct volume_table *volumes,
			      const Nssup__Checkpoint__Volume *message)
{
	char id[PATH_MAX], name_text[PATH_MAX];
	const char *name = as_text(name_text, message->name);
	struct volume *volume = volume_by_id(volumes, as_text(id, message->id));

	volumes->has_change_records = true;
	/* The record that it changes may have been lost. */
	if (!volume && !volume_by_name(volumes, name)) {
		if (!(volume = volume_new(volumes, id, name)))
			return -1;
		volume->recorded = true;
	}
	if (!volume || (name && volume_by_name(volumes, name) != volume))
		return STORE_BAD_RECORD;
	volume_unmanage(volume);
	if (message->managed && take_managed(volume, message->managed) < 0)
		return -1;
	volume_set_error(volume, *message->last_error ? message->last_error : NULL);
	for (size_t i = 0; i < message->n_paths; i++)
		if (take_changed_vpath(volumes, volume, message->paths[i]) < 0)
			return -1;
	return 0;
}

static int take_node(struct volume_table *volumes, const Nssup__Checkpoint__Node *node)
{
	snprintf(volumes->boot_id, sizeof volumes->boot_id, "%s", node->boot_id);
	snprintf(volumes->driver, sizeof volumes->driver, "%s", node->driver);
	volumes->has_all_owned_mounts = node->has_all_owned_mounts;
	volumes->identity = (struct namespace_identity){ .namespace = node->mount_namespace };
	for (size_t i = 0; i < node->n_root_inodes && i < ROOT_INODES_MAX; i++)
		volumes->identity.root_inodes[volumes->identity.count++] =
			(struct root_inode){ node->root_inodes[i]->device,
					     node->root_inodes[i]->inode };
	for (int i = 0; i < ORCHESTRATOR_COUNT; i++)
		if (strcmp(presets[i].name, node->orchestrator) == 0)
			volumes->orchestrator = (enum orchestrator)i;
	if (text_list_copy(&volumes->staging_roots, node->staging_roots, node->n_staging_roots) < 0)
		return -1;
	return text_list_copy(&volumes->target_roots, node->target_roots, node->n_target_roots);
}

static int take_dir(struct volume_table *volumes, const Nssup__Checkpoint__Directory *message)
{
	char path[PATH_MAX];
	struct made_dir *dir = made_dir_find(volumes, as_text(path, message->path));

	if (message->state == NSSUP__CHECKPOINT__DIRECTORY__STATE__REMOVED) {
		if (dir)
			made_dir_free(volumes, dir);
		return 0;
	}
	if (!dir && !(dir = made_dir_new(volumes, path)))
		return -1;
	dir->orphaned = message->state == NSSUP__CHECKPOINT__DIRECTORY__STATE__ORPHANED;
	return 0;
}

static int take_owned_mount(struct volume_table *volumes,
			    const Nssup__Checkpoint__OwnedMount *message)
{
	char point[PATH_MAX];
	struct owned_mount *owned_mount = owned_mount_find(volumes, message->number);

	if (owned_mount)
		owned_mount_free(volumes, owned_mount);
	if (!as_text(point, message->point))
		return 0;
	if (!(owned_mount = owned_mount_new(volumes, message->number, point)))
		return -1;
	owned_mount->device = message->device;
	owned_mount->inode = message->inode;
	owned_mount->subvolume = message->subvolume;
	owned_mount->disk = message->disk;
	owned_mount->disk_sequence = message->disk_sequence;
	owned_mount->own_filesystem = message->own_filesystem;
	return 0;
}

static int take(struct volume_table *volumes, const Nssup__Checkpoint__Record *record)
{
	switch (record->kind_case) {
	case NSSUP__CHECKPOINT__RECORD__KIND_NODE:
		return take_node(volumes, record->node);
	case NSSUP__CHECKPOINT__RECORD__KIND_VOLUME_CHANGE:
		return volume_is_valid(record->volume_change) && record->volume_change->id.len > 0
			       ? take_volume_change(volumes, record->volume_change)
			       : STORE_BAD_RECORD;
	case NSSUP__CHECKPOINT__RECORD__KIND_VOLUME:
		if (record->volume->is_change_notice)
			return 0;
		return volume_is_valid(record->volume) ? take_volume(volumes, record->volume)
						       : STORE_BAD_RECORD;
	case NSSUP__CHECKPOINT__RECORD__KIND_DIRECTORY:
		return is_clean_path(record->directory->path) ? take_dir(volumes, record->directory)
							      : STORE_BAD_RECORD;
	case NSSUP__CHECKPOINT__RECORD__KIND_OWNED_MOUNT:
		return record->owned_mount->point.len == 0 ||
				       is_clean_path(record->owned_mount->point)
			       ? take_owned_mount(volumes, record->owned_mount)
			       : STORE_BAD_RECORD;
	default:
		return STORE_BAD_RECORD;
	}
}

int record_apply(void *owner, const void *bytes, size_t size, struct err *e)
{
	errno = 0;
	Nssup__Checkpoint__Record *record = nssup__checkpoint__record__unpack(NULL, size, bytes);

	if (!record)
		return errno == ENOMEM ? err_nomem(e) : STORE_BAD_RECORD;

	int result = take(owner, record);
	nssup__checkpoint__record__free_unpacked(record, NULL);
	return result < 0 ? err_nomem(e) : result;
}
