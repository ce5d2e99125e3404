#include "supervisor/checkpoint/records.h"

#include "proto/checkpoint.pb-c.h"
#include "proto/csi.h"

struct site_message {
	Nssup__Checkpoint__Site site;
	Nssup__Checkpoint__Wish wish;
	Nssup__Checkpoint__Mount mounts[MOUNT_VIEW_MAX], *mount_list[MOUNT_VIEW_MAX];
};

static ProtobufCBinaryData borrow(const struct wire_buffer *buffer)
{
	return (ProtobufCBinaryData){ .len = buffer->size, .data = buffer->data };
}

void record_encode_node(struct wire_buffer *out, const struct ledger *ledger)
{
	Nssup__Checkpoint__Record record = NSSUP__CHECKPOINT__RECORD__INIT;
	Nssup__Checkpoint__Node node = NSSUP__CHECKPOINT__NODE__INIT;
	Nssup__Checkpoint__Landmark landmarks[LANDMARKS_MAX], *landmark_list[LANDMARKS_MAX];

	for (size_t i = 0; i < ledger->vantage.count; i++) {
		nssup__checkpoint__landmark__init(&landmarks[i]);
		landmarks[i].device = ledger->vantage.landmarks[i].device;
		landmarks[i].inode = ledger->vantage.landmarks[i].inode;
		landmark_list[i] = &landmarks[i];
	}
	node.mount_namespace = ledger->vantage.namespace;
	node.landmarks = landmark_list;
	node.n_landmarks = ledger->vantage.count;
	node.has_all_deeds = ledger->has_all_deeds;
	node.boot_id = (char *)ledger->boot_id;
	node.driver = (char *)ledger->driver;
	node.orchestrator = (char *)presets[ledger->orchestrator].name;
	node.staging_roots = ledger->staging_roots.items;
	node.n_staging_roots = ledger->staging_roots.count;
	node.target_roots = ledger->target_roots.items;
	node.n_target_roots = ledger->target_roots.count;
	record.kind_case = NSSUP__CHECKPOINT__RECORD__KIND_NODE;
	record.node = &node;
	wire_append_message(out, &record.base);
}

static void fill_wish(Nssup__Checkpoint__Wish *message, const struct own_wish *wish)
{
	nssup__checkpoint__wish__init(message);
	message->has_owner = wish->has_owner;
	message->owner = wish->owner;
	message->has_group = wish->has_group;
	message->group = wish->group;
	message->has_mode = wish->has_mode;
	message->mode = wish->mode;
	message->change = (Nssup__Checkpoint__Wish__Change)wish->change;
}

static void fill_site(struct site_message *parts, const struct site *site)
{
	Nssup__Checkpoint__Site *message = &parts->site;

	nssup__checkpoint__site__init(message);
	message->is_target = site->level == LEVEL_PUBLISH;
	message->path = csi_bytes(site->path);
	message->staging_path = csi_bytes(site->staging_path);
	message->phase = (Nssup__Checkpoint__Phase)site->phase;
	message->wanted = site->wanted;
	message->established = site->established;
	message->daemon_died = site->daemon_died;
	message->request = borrow(&site->request);
	message->block = site->traits.block;
	message->read_only = site->traits.read_only;
	message->ephemeral = site->traits.ephemeral;
	message->shareable = site->traits.shareable;
	message->had_secrets = site->traits.had_secrets;
	message->asked_read_only = site->asked_read_only;
	message->inherited = site->inherited;
	message->height = site->height;
	message->isolated = site->isolated;
	message->stands_for = csi_bytes(site->stands_for);
	message->local = site->local;
	message->ownership = (Nssup__Checkpoint__Site__Ownership)site->ownership;
	if (!own_wish_is_empty(&site->wish)) {
		fill_wish(&parts->wish, &site->wish);
		message->wish = &parts->wish;
	}
	message->mounts = parts->mount_list;
	for (unsigned i = 0; i < site->mount_count && i < MOUNT_VIEW_MAX; i++) {
		Nssup__Checkpoint__Mount *mount = &parts->mounts[i];

		nssup__checkpoint__mount__init(mount);
		mount->below = csi_bytes(site->mounts[i].below);
		mount->fs_type = site->mounts[i].fs_type;
		mount->device = site->mounts[i].device;
		mount->root_hash = site->mounts[i].root_hash;
		message->mounts[message->n_mounts++] = mount;
	}
}

static void fill_managed(Nssup__Checkpoint__Managed *message, const struct managed *managed)
{
	message->goal = (Nssup__Checkpoint__Managed__Goal)managed->goal;
	message->attachment = (Nssup__Checkpoint__Phase)managed->attachment;
	message->imported = managed->imported;
	message->had_secrets = managed->had_secrets;
	message->create_request = borrow(&managed->create_request);
	message->capability = borrow(&managed->capability);
	message->context = borrow(&managed->context);
	message->publish_context = borrow(&managed->publish_context);
	if (managed->node_id)
		message->node_id = managed->node_id;
}

void record_encode_volume(struct wire_buffer *out, const struct volume *volume)
{
	Nssup__Checkpoint__Record record = NSSUP__CHECKPOINT__RECORD__INIT;
	Nssup__Checkpoint__Volume message = NSSUP__CHECKPOINT__VOLUME__INIT;
	Nssup__Checkpoint__Managed managed = NSSUP__CHECKPOINT__MANAGED__INIT;
	const struct site *site;
	size_t count = 1;

	TAILQ_FOREACH(site, &volume->sites, entry)
		count++;

	AUTO_FREE struct site_message *parts = calloc(count, sizeof *parts);
	AUTO_FREE Nssup__Checkpoint__Site **list = calloc(count, sizeof(void *));
	if (!parts || !list) {
		out->failed = true;
		return;
	}
	message.id = csi_bytes(volume->id);
	message.name = csi_bytes(volume->name);
	if (volume->last_error)
		message.last_error = volume->last_error;
	message.sites = list;
	TAILQ_FOREACH(site, &volume->sites, entry)
		if (site_is_known(site)) {
			fill_site(&parts[message.n_sites], site);
			list[message.n_sites] = &parts[message.n_sites].site;
			message.n_sites++;
		}
	if (volume->managed) {
		fill_managed(&managed, volume->managed);
		message.managed = &managed;
	}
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

void record_encode_deed(struct wire_buffer *out, const struct deed *deed, bool gone)
{
	Nssup__Checkpoint__Record record = NSSUP__CHECKPOINT__RECORD__INIT;
	Nssup__Checkpoint__Deed message = NSSUP__CHECKPOINT__DEED__INIT;

	message.number = deed->number;
	if (!gone) {
		message.point = csi_bytes(deed->point);
		message.device = deed->device;
		message.inode = deed->inode;
		message.disk_sequence = deed->disk_sequence;
		message.own_filesystem = deed->own_filesystem;
	}
	record.kind_case = NSSUP__CHECKPOINT__RECORD__KIND_DEED;
	record.deed = &message;
	wire_append_message(out, &record.base);
}

/* These enums are written by number. */
#define SAME(ours, theirs) _Static_assert((int)(ours) == (int)NSSUP__CHECKPOINT__##theirs, #ours)
SAME(PHASE_RISING, PHASE__RISING);
SAME(PHASE_UP, PHASE__UP);
SAME(PHASE_FALLING, PHASE__FALLING);
SAME(OWNERSHIP_PENDING, SITE__OWNERSHIP__PENDING);
SAME(OWNERSHIP_STARTED, SITE__OWNERSHIP__STARTED);
SAME(OWN_CHANGE_ON_ROOT_MISMATCH, WISH__CHANGE__ON_ROOT_MISMATCH);
SAME(OWN_CHANGE_ROOT_ONLY, WISH__CHANGE__ROOT_ONLY);
SAME(GOAL_ATTACHED, MANAGED__GOAL__ATTACHED);
SAME(GOAL_DELETED, MANAGED__GOAL__DELETED);
