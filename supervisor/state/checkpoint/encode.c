#include "supervisor/state/checkpoint/records.h"

#include "nsutil/hash.h"
#include "proto/checkpoint.pb-c.h"
#include "proto/csi.h"

struct vpath_message {
	Nssup__Checkpoint__VolumePath vpath;
	Nssup__Checkpoint__OwnershipSpec spec;
	Nssup__Checkpoint__IdMap map;
	Nssup__Checkpoint__Keeper keeper;
	ProtobufCBinaryData failed_files[KEEPER_FILES_MAX];
	Nssup__Checkpoint__SecretsDigest digest;
	Nssup__Checkpoint__Mount mounts[MOUNT_VIEW_MAX], *mount_list[MOUNT_VIEW_MAX];
	ProtobufCBinaryData warnings[WARNING_COUNT];
	Nssup__Checkpoint__DeadMount dead_mounts[PINS_MAX], *dead_mount_list[PINS_MAX];
};

static ProtobufCBinaryData borrow(const struct wire_buffer *buffer)
{
	return (ProtobufCBinaryData){ .len = buffer->size, .data = buffer->data };
}

void record_encode_node(struct wire_buffer *out, const struct volume_table *volumes)
{
	Nssup__Checkpoint__Record record = NSSUP__CHECKPOINT__RECORD__INIT;
	Nssup__Checkpoint__Node node = NSSUP__CHECKPOINT__NODE__INIT;
	Nssup__Checkpoint__RootInode root_inodes[ROOT_INODES_MAX],
		*root_inode_list[ROOT_INODES_MAX];

	for (size_t i = 0; i < volumes->identity.count; i++) {
		nssup__checkpoint__root_inode__init(&root_inodes[i]);
		root_inodes[i].device = volumes->identity.root_inodes[i].device;
		root_inodes[i].inode = volumes->identity.root_inodes[i].inode;
		root_inode_list[i] = &root_inodes[i];
	}
	node.mount_namespace = volumes->identity.namespace;
	node.root_inodes = root_inode_list;
	node.n_root_inodes = volumes->identity.count;
	node.has_all_owned_mounts = volumes->has_all_owned_mounts;
	node.boot_id = (char *)volumes->boot_id;
	node.driver = (char *)volumes->driver;
	node.orchestrator = (char *)presets[volumes->orchestrator].name;
	node.staging_roots = volumes->staging_roots.items;
	node.n_staging_roots = volumes->staging_roots.count;
	node.target_roots = volumes->target_roots.items;
	node.n_target_roots = volumes->target_roots.count;
	record.kind_case = NSSUP__CHECKPOINT__RECORD__KIND_NODE;
	record.node = &node;
	wire_append_message(out, &record.base);
}

static void fill_ownership_spec(Nssup__Checkpoint__OwnershipSpec *message,
				const struct ownership_spec *spec)
{
	nssup__checkpoint__ownership_spec__init(message);
	message->has_owner = spec->has_owner;
	message->owner = spec->owner;
	message->has_group = spec->has_group;
	message->group = spec->group;
	message->has_mode = spec->has_mode;
	message->mode = spec->mode;
	message->change = (Nssup__Checkpoint__OwnershipSpec__Change)spec->change;
	message->method = (Nssup__Checkpoint__OwnershipSpec__Method)spec->method;
	message->group_only_by_map = spec->group_only_by_map;
}

/* Returns `message`, or NULL if there is no map. */
static Nssup__Checkpoint__IdMap *fill_map(Nssup__Checkpoint__IdMap *message,
					  const struct own_map *map)
{
	nssup__checkpoint__id_map__init(message);
	message->owner_on_disk = map->owner.on_disk;
	message->owner_shown = map->owner.shown;
	message->group_on_disk = map->group.on_disk;
	message->group_shown = map->group.shown;
	return own_map_is_empty(map) ? NULL : message;
}

/* Returns `message`, or NULL if the record is to have none. */
static Nssup__Checkpoint__SecretsDigest *fill_digest(Nssup__Checkpoint__SecretsDigest *message,
						     bool had_secrets,
						     const struct secrets_record *record)
{
	const struct secrets_digest *digest = &record->digest;

	if (!had_secrets || record->predates_digests)
		return NULL;
	nssup__checkpoint__secrets_digest__init(message);
	message->only_tokens = record->only_tokens;
	message->in_store = record->in_store;
	if (digest->known) {
		message->salt = csi_span_bytes(WIRE_SPAN(digest->salt, sizeof digest->salt));
		message->hash = csi_span_bytes(WIRE_SPAN(digest->hash, sizeof digest->hash));
	}
	return message;
}

static void fill_dead_mounts(struct vpath_message *parts, const struct pins *pins)
{
	parts->vpath.dead_mounts = parts->dead_mount_list;
	parts->vpath.n_dead_mounts = pins->count;
	for (unsigned i = 0; i < pins->count; i++) {
		Nssup__Checkpoint__DeadMount *dead = &parts->dead_mounts[i];

		nssup__checkpoint__dead_mount__init(dead);
		dead->device = pins->list[i].device;
		dead->directory_hash = pins->list[i].directory_hash;
		dead->mount_id = pins->list[i].mount_id;
		dead->settled = pins->list[i].settled;
		parts->dead_mount_list[i] = dead;
	}
}

static void fill_keeper(struct vpath_message *parts, const struct keeper_record *record)
{
	Nssup__Checkpoint__Keeper *message = &parts->keeper;

	nssup__checkpoint__keeper__init(message);
	message->id = record->id;
	message->source_hash = record->source_hash;
	message->deaths = record->deaths;
	message->failed_count = record->failed_count;
	message->failed_files = parts->failed_files;
	for (size_t i = 0; i < record->failed_files.count && i < KEEPER_FILES_MAX; i++)
		parts->failed_files[message->n_failed_files++] =
			csi_bytes(record->failed_files.items[i]);
	parts->vpath.keeper = record->id ? message : NULL;
}

static void fill_vpath(struct vpath_message *parts, const struct volume_path *vpath)
{
	Nssup__Checkpoint__VolumePath *message = &parts->vpath;

	nssup__checkpoint__volume_path__init(message);
	message->is_target = vpath->kind != VPATH_STAGING;
	message->path = csi_bytes(vpath->path);
	message->staging_path = csi_bytes(vpath->record.staging_path);
	message->phase = (Nssup__Checkpoint__Phase)vpath->state.phase;
	message->wanted = vpath->state.wanted;
	message->established = vpath->state.established;
	message->daemon_died = vpath->state.daemon_died;
	message->request = borrow(&vpath->record.request);
	message->block = vpath->record.traits.block;
	message->read_only = vpath->record.traits.read_only;
	message->ephemeral = vpath->record.traits.ephemeral;
	message->shareable = vpath->record.traits.shareable;
	message->had_secrets = vpath->record.traits.had_secrets;
	message->secrets_digest =
		fill_digest(&parts->digest, message->had_secrets, &vpath->record.secrets);
	message->asked_read_only = vpath->record.asked_read_only;
	message->inherited = vpath->state.inherited;
	message->height = vpath->record.height;
	message->republishes = vpath->record.republishes;
	message->isolated = vpath->record.isolated;
	message->healed_target = csi_bytes(vpath->record.healed_target);
	message->local = vpath->record.local;
	message->ownership = (Nssup__Checkpoint__VolumePath__Ownership)vpath->record.ownership;
	if (!ownership_spec_is_empty(&vpath->record.ownership_spec)) {
		fill_ownership_spec(&parts->spec, &vpath->record.ownership_spec);
		message->spec = &parts->spec;
	}
	message->map = fill_map(&parts->map, &vpath->record.map);
	message->idmapped = vpath->record.idmapped;
	message->keep = vpath->record.traits.keep;
	fill_keeper(parts, &vpath->record.keeper);
	message->warnings = parts->warnings;
	for (size_t kind = 0; kind < WARNING_COUNT; kind++) {
		parts->warnings[kind] = csi_bytes(vpath->record.warnings[kind]);
		if (vpath->record.warnings[kind])
			message->n_warnings = kind + 1;
	}
	fill_dead_mounts(parts, &vpath->observed.dead_filesystems);
	message->mounts = parts->mount_list;
	for (unsigned i = 0; i < vpath->record.mount_count && i < MOUNT_VIEW_MAX; i++) {
		Nssup__Checkpoint__Mount *mount = &parts->mounts[i];

		nssup__checkpoint__mount__init(mount);
		mount->below = csi_bytes(vpath->record.mounts[i].below);
		mount->fs_type = vpath->record.mounts[i].fs_type;
		mount->device = vpath->record.mounts[i].device;
		mount->root_hash = vpath->record.mounts[i].root_hash;
		mount->fs_writable = vpath->record.mounts[i].fs_writable;
		message->mounts[message->n_mounts++] = mount;
	}
}

static void fill_managed(Nssup__Checkpoint__Managed *message,
			 Nssup__Checkpoint__SecretsDigest *digest, const struct managed *managed)
{
	message->goal = (Nssup__Checkpoint__Managed__Goal)managed->goal;
	message->attachment = (Nssup__Checkpoint__Phase)managed->attachment.phase;
	message->imported = managed->imported;
	message->create_failed = managed->create_failed;
	message->had_secrets = managed->had_secrets;
	message->secrets_digest =
		fill_digest(digest, managed->had_secrets, &managed->secrets_record);
	message->create_request = borrow(&managed->create_request);
	message->capability = borrow(&managed->capability);
	message->context = borrow(&managed->context);
	message->publish_context = borrow(&managed->publish_context);
	if (managed->node_id)
		message->node_id = managed->node_id;
	message->created = managed->created;
	message->size = managed->size;
	message->controller_size = managed->controller_size;
	message->node_size = managed->node_size;
	message->container_target = csi_bytes(managed->containers.target);
	message->attached_for_containers = managed->containers.own_attachment;
}

/* Returns what the message then borrows, or NULL if memory has run out. */
static void *fill_users(Nssup__Checkpoint__Managed *message, const struct container_use *use)
{
	Nssup__Checkpoint__ContainerUser *users =
		calloc(use->user_count + 1, sizeof *users + sizeof(void *));

	if (!users)
		return NULL;
	message->container_users = (void *)(users + use->user_count);
	for (size_t i = 0; i < use->user_count; i++) {
		nssup__checkpoint__container_user__init(&users[i]);
		users[i].id = csi_bytes(use->users[i].id);
		users[i].mounts = use->users[i].mounts;
		users[i].seen = use->users[i].seen;
		message->container_users[message->n_container_users++] = &users[i];
	}
	return users;
}

static bool is_listed(const struct volume_path *vpath, bool as_change)
{
	return as_change ? vpath->changed : vpath_is_known(vpath);
}

static void encode_volume(struct wire_buffer *out, const struct volume *volume, bool as_change)
{
	Nssup__Checkpoint__Record record = NSSUP__CHECKPOINT__RECORD__INIT;
	Nssup__Checkpoint__Volume message = NSSUP__CHECKPOINT__VOLUME__INIT;
	Nssup__Checkpoint__Managed managed = NSSUP__CHECKPOINT__MANAGED__INIT;
	Nssup__Checkpoint__SecretsDigest digest;
	const struct volume_path *vpath;
	size_t count = 1;

	TAILQ_FOREACH(vpath, &volume->paths, entry)
		count += is_listed(vpath, as_change);

	AUTO_FREE struct vpath_message *parts = calloc(count, sizeof *parts);
	AUTO_FREE Nssup__Checkpoint__VolumePath **list = calloc(count, sizeof(void *));
	AUTO_FREE void *users =
		volume->managed ? fill_users(&managed, &volume->managed->containers) : NULL;
	if (!parts || !list || (volume->managed && !users)) {
		out->failed = true;
		return;
	}
	message.id = csi_bytes(volume->id);
	message.name = csi_bytes(volume->name);
	if (volume->last_error)
		message.last_error = volume->last_error;
	message.paths = list;
	TAILQ_FOREACH(vpath, &volume->paths, entry)
		if (is_listed(vpath, as_change)) {
			fill_vpath(&parts[message.n_paths], vpath);
			list[message.n_paths] = &parts[message.n_paths].vpath;
			message.n_paths++;
		}
	if (volume->managed) {
		fill_managed(&managed, &digest, volume->managed);
		message.managed = &managed;
	}
	if (as_change) {
		record.kind_case = NSSUP__CHECKPOINT__RECORD__KIND_VOLUME_CHANGE;
		record.volume_change = &message;
	} else {
		record.kind_case = NSSUP__CHECKPOINT__RECORD__KIND_VOLUME;
		record.volume = &message;
	}
	wire_append_message(out, &record.base);
}

void record_encode_volume(struct wire_buffer *out, const struct volume *volume)
{
	encode_volume(out, volume, false);
}

/* Of all that the checkpoint keeps of a path, and 0 if that is nothing. */
static uint64_t hash_vpath(struct wire_buffer *scratch, const struct volume_path *vpath)
{
	struct vpath_message parts;

	if (!vpath_is_known(vpath))
		return 0;
	fill_vpath(&parts, vpath);
	scratch->size = 0;
	wire_append_message(scratch, &parts.vpath.base);
	return hash_bytes(HASH_START, scratch->data, scratch->size) ?: 1;
}

void record_encode_save(struct wire_buffer *out, struct volume *volume, bool only_changes,
			const struct volume_path *only)
{
	AUTO_WIRE struct wire_buffer scratch = { 0 };
	struct volume_path *vpath;

	volume->saved_paths = 0;
	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		bool skipped = only_changes && only && vpath != only;
		uint64_t hash = skipped ? vpath->saved_hash : hash_vpath(&scratch, vpath);

		vpath->changed = hash != vpath->saved_hash;
		vpath->saved_hash = hash;
		volume->saved_paths += hash != 0;
	}
	encode_volume(out, volume, only_changes);
	out->failed = out->failed || scratch.failed;
}

int record_mark_unsaved_paths(struct volume *volume)
{
	AUTO_WIRE struct wire_buffer scratch = { 0 };
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry)
		if (hash_vpath(&scratch, vpath) != vpath->saved_hash) {
			volume->saved_paths += vpath->saved_hash == 0;
			vpath->saved_hash = UINT64_MAX;
		}
	return scratch.failed ? -1 : 0;
}

void record_encode_change_notice(struct wire_buffer *out, const struct volume *volume)
{
	Nssup__Checkpoint__Record record = NSSUP__CHECKPOINT__RECORD__INIT;
	Nssup__Checkpoint__Volume message = NSSUP__CHECKPOINT__VOLUME__INIT;

	message.id = csi_bytes(volume->id);
	message.name = csi_bytes(volume->name);
	message.is_change_notice = true;
	record.kind_case = NSSUP__CHECKPOINT__RECORD__KIND_VOLUME;
	record.volume = &message;
	wire_append_message(out, &record.base);
}

void record_encode_dir(struct wire_buffer *out, const struct made_dir *dir, bool removed)
{
	Nssup__Checkpoint__Record record = NSSUP__CHECKPOINT__RECORD__INIT;
	Nssup__Checkpoint__Directory message = NSSUP__CHECKPOINT__DIRECTORY__INIT;

	message.path = csi_bytes(dir->path);
	if (removed)
		message.state = NSSUP__CHECKPOINT__DIRECTORY__STATE__REMOVED;
	else if (dir->orphaned)
		message.state = NSSUP__CHECKPOINT__DIRECTORY__STATE__ORPHANED;
	record.kind_case = NSSUP__CHECKPOINT__RECORD__KIND_DIRECTORY;
	record.directory = &message;
	wire_append_message(out, &record.base);
}

void record_encode_owned_mount(struct wire_buffer *out, const struct owned_mount *owned_mount,
			       bool gone)
{
	Nssup__Checkpoint__Record record = NSSUP__CHECKPOINT__RECORD__INIT;
	Nssup__Checkpoint__OwnedMount message = NSSUP__CHECKPOINT__OWNED_MOUNT__INIT;

	message.number = owned_mount->number;
	if (!gone) {
		message.point = csi_bytes(owned_mount->point);
		message.device = owned_mount->device;
		message.inode = owned_mount->inode;
		message.subvolume = owned_mount->subvolume;
		message.disk = owned_mount->disk;
		message.disk_sequence = owned_mount->disk_sequence;
		message.own_filesystem = owned_mount->own_filesystem;
	}
	record.kind_case = NSSUP__CHECKPOINT__RECORD__KIND_OWNED_MOUNT;
	record.owned_mount = &message;
	wire_append_message(out, &record.base);
}

/* These enums are written by number. */
#define SAME(ours, theirs) _Static_assert((int)(ours) == (int)NSSUP__CHECKPOINT__##theirs, #ours)
SAME(PHASE_SETUP, PHASE__SETUP);
SAME(PHASE_UP, PHASE__UP);
SAME(PHASE_TEARDOWN, PHASE__TEARDOWN);
SAME(OWNERSHIP_PENDING, VOLUME_PATH__OWNERSHIP__PENDING);
SAME(OWNERSHIP_STARTED, VOLUME_PATH__OWNERSHIP__STARTED);
SAME(OWN_CHANGE_ON_ROOT_MISMATCH, OWNERSHIP_SPEC__CHANGE__ON_ROOT_MISMATCH);
SAME(OWN_CHANGE_ROOT_ONLY, OWNERSHIP_SPEC__CHANGE__ROOT_ONLY);
SAME(OWN_METHOD_MAP, OWNERSHIP_SPEC__METHOD__MAP);
SAME(OWN_METHOD_AUTO, OWNERSHIP_SPEC__METHOD__AUTO);
SAME(GOAL_ATTACHED, MANAGED__GOAL__ATTACHED);
SAME(GOAL_DELETED, MANAGED__GOAL__DELETED);
