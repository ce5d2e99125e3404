#include "supervisor/checkpoint/records.h"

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

static bool site_is_valid(const Nssup__Checkpoint__Site *site)
{
	for (size_t i = 0; i < site->n_mounts; i++)
		if (site->mounts[i]->below.len > 0 && !is_clean_path(site->mounts[i]->below))
			return false;
	return is_clean_path(site->path) && site->n_mounts <= MOUNT_VIEW_MAX &&
	       (site->staging_path.len == 0 || is_clean_path(site->staging_path)) &&
	       (site->stands_for.len == 0 || is_clean_path(site->stands_for)) &&
	       (unsigned)site->phase < PHASE_COUNT &&
	       (unsigned)site->ownership <= OWNERSHIP_STARTED &&
	       (!site->wish || (unsigned)site->wish->change <= OWN_CHANGE_ROOT_ONLY);
}

static bool volume_is_valid(const Nssup__Checkpoint__Volume *volume)
{
	const Nssup__Checkpoint__Managed *managed = volume->managed;

	for (size_t i = 0; i < volume->n_sites; i++)
		if (!site_is_valid(volume->sites[i]))
			return false;
	if (managed && (volume->name.len == 0 || (unsigned)managed->goal > GOAL_DELETED ||
			(unsigned)managed->attachment >= PHASE_COUNT))
		return false;
	return is_text(volume->id, PATH_MAX) && is_text(volume->name, PATH_MAX) &&
	       (volume->id.len > 0 || (volume->name.len > 0 && (managed || !volume->n_sites)));
}

/* Exactly as large as its content, since there is one for every site. */
static int keep(struct wire_buffer *buffer, ProtobufCBinaryData bytes)
{
	return wire_buffer_set(buffer, WIRE_SPAN(bytes.data, bytes.len));
}

static int take_mounts(struct site *site, const Nssup__Checkpoint__Site *message)
{
	for (size_t i = 0; i < message->n_mounts; i++) {
		const Nssup__Checkpoint__Mount *from = message->mounts[i];
		char below[PATH_MAX];
		struct recorded_mount mount = { .below = as_text(below, from->below) ? below : "",
						.device = from->device,
						.root_hash = from->root_hash };

		snprintf(mount.fs_type, sizeof mount.fs_type, "%s", from->fs_type);
		if (site_add_mount(site, &mount) < 0)
			return -1;
	}
	return 0;
}

static int take_site(struct ledger *ledger, struct volume *volume,
		     const Nssup__Checkpoint__Site *message)
{
	const Nssup__Checkpoint__Wish *wish = message->wish;
	char path[PATH_MAX];
	struct site *site = ledger_site(ledger, as_text(path, message->path));

	/* The record that took the path from its earlier holder may have been lost. */
	if (site)
		site_free(ledger, site);
	site = site_new(ledger, volume, message->is_target ? LEVEL_PUBLISH : LEVEL_STAGE, path);
	if (!site)
		return -1;
	site->phase = (enum phase)message->phase;
	site->wanted = message->wanted;
	site->established = message->established;
	site->daemon_died = message->daemon_died;
	site->asked_read_only = message->asked_read_only;
	site->inherited = message->inherited;
	site->height = message->height;
	site->isolated = message->isolated;
	site->local = message->local;
	site->traits = (struct traits){ .block = message->block,
					.read_only = message->read_only,
					.ephemeral = message->ephemeral,
					.shareable = message->shareable,
					.had_secrets = message->had_secrets };
	site->ownership = (enum ownership)message->ownership;
	if (wish)
		site->wish = (struct own_wish){ .has_owner = wish->has_owner,
						.owner = wish->owner,
						.has_group = wish->has_group,
						.group = wish->group,
						.has_mode = wish->has_mode,
						.mode = wish->mode & 07777,
						.change = (enum own_change)wish->change };
	if (site_set_staging(site, as_text(path, message->staging_path)) < 0 ||
	    keep(&site->request, message->request) < 0)
		return -1;
	if (as_text(path, message->stands_for) && !(site->stands_for = strdup(path)))
		return -1;
	return take_mounts(site, message);
}

static int take_managed(struct volume *volume, const Nssup__Checkpoint__Managed *message)
{
	struct managed *managed = volume->managed = calloc(1, sizeof *managed);

	if (!managed)
		return -1;
	managed->goal = (enum managed_goal)message->goal;
	managed->attachment = (enum phase)message->attachment;
	managed->imported = message->imported;
	managed->had_secrets = message->had_secrets;
	if (*message->node_id && !(managed->node_id = strdup(message->node_id)))
		return -1;
	if (keep(&managed->create_request, message->create_request) < 0 ||
	    keep(&managed->capability, message->capability) < 0 ||
	    keep(&managed->context, message->context) < 0)
		return -1;
	return keep(&managed->publish_context, message->publish_context);
}

static int take_volume(struct ledger *ledger, const Nssup__Checkpoint__Volume *message)
{
	char id_text[PATH_MAX], name_text[PATH_MAX];
	const char *id = as_text(id_text, message->id), *name = as_text(name_text, message->name);
	struct volume *volume;

	if ((volume = ledger_by_name(ledger, name)))
		volume_free(ledger, volume);
	if ((volume = ledger_by_id(ledger, id)))
		volume_free(ledger, volume);
	if (message->n_sites == 0 && !message->managed)
		return 0;

	volume = volume_new(ledger, id, name);
	if (!volume || (message->managed && take_managed(volume, message->managed) < 0))
		return -1;
	volume->recorded = true;
	volume_set_error(volume, *message->last_error ? message->last_error : NULL);
	for (size_t i = 0; i < message->n_sites; i++)
		if (take_site(ledger, volume, message->sites[i]) < 0)
			return -1;
	return 0;
}

static int take_node(struct ledger *ledger, const Nssup__Checkpoint__Node *node)
{
	snprintf(ledger->boot_id, sizeof ledger->boot_id, "%s", node->boot_id);
	snprintf(ledger->driver, sizeof ledger->driver, "%s", node->driver);
	ledger->has_all_deeds = node->has_all_deeds;
	ledger->vantage = (struct vantage){ .namespace = node->mount_namespace };
	for (size_t i = 0; i < node->n_landmarks && i < LANDMARKS_MAX; i++)
		ledger->vantage.landmarks[ledger->vantage.count++] =
			(struct landmark){ node->landmarks[i]->device, node->landmarks[i]->inode };
	for (int i = 0; i < ORCHESTRATOR_COUNT; i++)
		if (strcmp(presets[i].name, node->orchestrator) == 0)
			ledger->orchestrator = (enum orchestrator)i;
	if (text_list_copy(&ledger->staging_roots, node->staging_roots, node->n_staging_roots) < 0)
		return -1;
	return text_list_copy(&ledger->target_roots, node->target_roots, node->n_target_roots);
}

static int take_dir(struct ledger *ledger, const Nssup__Checkpoint__Directory *message)
{
	char path[PATH_MAX];
	struct made_dir *dir = ledger_dir(ledger, as_text(path, message->path));

	if (message->state == NSSUP__CHECKPOINT__DIRECTORY__STATE__REMOVED) {
		if (dir)
			made_dir_free(ledger, dir);
		return 0;
	}
	if (!dir && !(dir = made_dir_new(ledger, path)))
		return -1;
	dir->orphaned = message->state == NSSUP__CHECKPOINT__DIRECTORY__STATE__ORPHANED;
	return 0;
}

static int take_deed(struct ledger *ledger, const Nssup__Checkpoint__Deed *message)
{
	char point[PATH_MAX];
	struct deed *deed = ledger_deed(ledger, message->number);

	if (deed)
		deed_free(ledger, deed);
	if (!as_text(point, message->point))
		return 0;
	if (!(deed = deed_new(ledger, message->number, point)))
		return -1;
	deed->device = message->device;
	deed->inode = message->inode;
	deed->disk_sequence = message->disk_sequence;
	deed->own_filesystem = message->own_filesystem;
	return 0;
}

static int take(struct ledger *ledger, const Nssup__Checkpoint__Record *record)
{
	switch (record->kind_case) {
	case NSSUP__CHECKPOINT__RECORD__KIND_NODE:
		return take_node(ledger, record->node);
	case NSSUP__CHECKPOINT__RECORD__KIND_VOLUME:
		return volume_is_valid(record->volume) ? take_volume(ledger, record->volume)
						       : STORE_BAD_RECORD;
	case NSSUP__CHECKPOINT__RECORD__KIND_DIRECTORY:
		return is_clean_path(record->directory->path) ? take_dir(ledger, record->directory)
							      : STORE_BAD_RECORD;
	case NSSUP__CHECKPOINT__RECORD__KIND_DEED:
		return record->deed->point.len == 0 || is_clean_path(record->deed->point)
			       ? take_deed(ledger, record->deed)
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
