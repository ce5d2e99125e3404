#include "supervisor/broker/owned_mounts.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/device.h"
#include "nsutil/log.h"
#include "nsutil/path.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/record.h"
#include "supervisor/volume/table_watch.h"

/* A review costs time for every mount, so with many it is done less often. */
enum {
	REVIEW_MS = 100,
	REVIEW_MS_PER_RECORD = 1
};

struct owned_mounts {
	struct node *node;
	struct volume_table *volumes;
	struct table_watch *watch;
	TAILQ_HEAD(, review_wait) waits;
};

/* Whether a rename could have brought a mount to that point. */
static bool is_within_roots(const struct roots *roots, const char *point)
{
	bool within = false;

	for (const struct root *root = roots->list; root < roots->list + roots->count; root++) {
		if (path_below(point, root->path))
			return false;
		within = within || path_below(root->path, point);
	}
	return within;
}

bool owned_mounts_in_root(const struct owned_mounts *owned, const char *path)
{
	const struct roots *roots = &owned->node->roots;

	for (const struct root *root = roots->list; root < roots->list + roots->count; root++)
		if (path_below(root->path, path))
			return true;
	return false;
}

static bool has_same_root(const struct owned_mount *record, const struct location *where)
{
	return where->inode && record->inode == where->inode &&
	       (!record->subvolume || record->subvolume == where->subvolume);
}

static bool is_record_of(const struct owned_mount *record, const char *point,
			 const struct location *where)
{
	return strcmp(record->point, point) == 0 &&
	       (!record->inode || !where->inode || has_same_root(record, where));
}

/* A target that nssup has healed or repaired is its own bind of what the plugin has mounted. */
static bool is_source_of_target(const struct volume_table *volumes,
				const struct owned_mount *record, const char *point)
{
	const struct volume_path *target = vpath_find(volumes, point);
	const struct volume_path *source = vpath_around(volumes, record->point);
	return target && source && target->kind == VPATH_TARGET &&
	       (source == vpath_staging(volumes, target) || source == vpath_scratch(target));
}

/* Whether a volume that is still up was mounted from the very disk that now has that device. */
static bool keeps_disk(const struct volume_table *volumes, const struct owned_mount *record)
{
	const struct volume_path *vpath = vpath_around(volumes, record->point);

	if (!record->disk_sequence || !vpath || vpath->state.phase == PHASE_DOWN)
		return false;
	for (unsigned i = 0; i < vpath->record.mount_count; i++)
		if (vpath->record.mounts[i].device == record->device)
			return device_sequence(record->device) == record->disk_sequence;
	return false;
}

/* The mount table does not tell which disk a btrfs is on. */
static bool is_mounted_from(const struct volume_table *volumes, const struct owned_mount *record,
			    dev_t disk)
{
	return record->disk == disk && record->device && record->own_filesystem &&
	       record->disk_sequence && vpath_around(volumes, record->point) &&
	       device_sequence(disk) == record->disk_sequence;
}

static enum mount_owner disk_owner(const struct volume_table *volumes, dev_t device)
{
	const struct owned_mount *record;

	LIST_FOREACH(record, &volumes->owned_mounts, entry)
		if ((record->device == device && keeps_disk(volumes, record)) ||
		    is_mounted_from(volumes, record, device))
			return OWNER_PLUGIN_FS;
	return OWNER_OUTSIDE;
}

enum mount_owner owned_mounts_owner(void *arg, const struct location *where)
{
	const struct owned_mounts *owned = arg;
	const struct owned_mount *record;
	char point[PATH_MAX];
	bool recorded = false;

	if (!where->path[0])
		return disk_owner(owned->volumes, where->device);
	if (!vpath_around(owned->volumes, where->path))
		return OWNER_OUTSIDE;
	snprintf(point, sizeof point, "%.*s", (int)where->point_length ?: 1, where->path);

	bool in_vpath = vpath_around(owned->volumes, point);
	LIST_FOREACH(record, &owned->volumes->owned_mounts, entry) {
		if (record->device != where->device ||
		    (record->unseen && !keeps_disk(owned->volumes, record)))
			continue;
		/* Propagation and healing make more mounts of it. */
		if (in_vpath && record->own_filesystem &&
		    vpath_around(owned->volumes, record->point))
			return OWNER_PLUGIN_FS;
		recorded = recorded || is_record_of(record, point, where) ||
			   (has_same_root(record, where) &&
			    is_source_of_target(owned->volumes, record, point));
	}
	if (in_vpath)
		return recorded ? OWNER_PLUGIN_MOUNT : OWNER_FOREIGN;
	return recorded || !is_within_roots(&owned->node->roots, point) ? OWNER_UNDERLYING
									: OWNER_FOREIGN;
}

/* No mount outlasts a power cut, so these records need no sync. */
static void save(struct owned_mounts *owned, const struct owned_mount *record, bool gone)
{
	struct err e;

	if (checkpoint_save_owned_mount(owned->volumes, record, gone, STORE_TEARDOWN | STORE_LAZY,
					&e) < 0)
		log_warn("going on without recording the mount at '%s': %s", record->point, e.msg);
}

static void drop(struct owned_mounts *owned, struct owned_mount *record)
{
	save(owned, record, true);
	owned_mount_free(owned->volumes, record);
}

/* The device was read after the mount, when the plugin may have stacked a bind on it. */
static void set_device(struct owned_mounts *owned, struct owned_mount *record, dev_t device)
{
	const struct owned_mount *other;

	LIST_FOREACH(other, &owned->volumes->owned_mounts, entry)
		if (other->device == device && !other->own_filesystem)
			record->own_filesystem = false;
	record->device = device;
	save(owned, record, false);
}

static int64_t review_delay_ms(void *arg)
{
	const struct owned_mounts *owned = arg;
	const struct owned_mount *record;
	int64_t ms = REVIEW_MS;

	LIST_FOREACH(record, &owned->volumes->owned_mounts, entry)
		ms += REVIEW_MS_PER_RECORD;
	return ms;
}

/* `read` is the table's number. A worker may have had the mount off while it was being read. */
static void review_record(struct owned_mounts *owned, struct owned_mount *record,
			  const struct mount_table *table, uint64_t read)
{
	const struct volume_path *vpath = vpath_around(owned->volumes, record->point);
	struct mount_place top;

	if (!record->device && mount_table_place(table, record->point, &top) &&
	    strcmp(top.point, record->point) == 0)
		set_device(owned, record, top.layer.device);
	else if (mount_table_has_mount(table, record->point, record->device) &&
		 (!record->unseen || keeps_disk(owned->volumes, record)))
		record->overdue = record->unseen = false;
	else if (keeps_disk(owned->volumes, record))
		record->unseen = true;
	else if (vpath && (vpath->volume->has_worker || vpath->volume->reads_at_last_job >= read))
		table_watch_schedule(owned->watch);
	else if (!vpath || !record->overdue)
		drop(owned, record);
}

/* A record that is newer than the table has had a review scheduled for it. */
static void review(struct owned_mounts *owned, const struct mount_table *table, uint64_t read)
{
	for (struct owned_mount *record = LIST_FIRST(&owned->volumes->owned_mounts), *next; record;
	     record = next) {
		next = LIST_NEXT(record, entry);
		if (!record->in_hand && record->reads_at_finish < read)
			review_record(owned, record, table, read);
	}
}

void owned_mounts_end_wait(struct owned_mounts *owned, struct review_wait *wait)
{
	if (wait->waiting)
		TAILQ_REMOVE(&owned->waits, wait, entry);
	wait->waiting = false;
}

static void on_table(void *arg, const struct mount_table *table, const struct err *e)
{
	struct owned_mounts *owned = arg;

	if (table)
		review(owned, table, table_reader_count(owned->node->reader));
	else
		log_warn("%s", e->msg);
	for (struct review_wait *wait; (wait = TAILQ_FIRST(&owned->waits));) {
		owned_mounts_end_wait(owned, wait);
		wait->reviewed(wait->arg);
	}
}

bool owned_mounts_await_review(struct owned_mounts *owned, struct review_wait *wait)
{
	if (LIST_EMPTY(&owned->volumes->owned_mounts) || !table_watch_catch_up(owned->watch))
		return false;
	TAILQ_INSERT_TAIL(&owned->waits, wait, entry);
	wait->waiting = true;
	return true;
}

static struct owned_mount *add_record(struct volume_table *volumes, const char *point,
				      struct planned_mount mount)
{
	struct owned_mount *record = owned_mount_new(volumes, volumes->last_owned_mount + 1, point);

	if (record) {
		record->device = mount.device;
		record->disk = mount.disk;
		record->inode = mount.inode;
		record->subvolume = mount.subvolume;
		record->own_filesystem = mount.own_filesystem;
		record->disk_sequence =
			mount.own_filesystem ? device_sequence(mount.disk ?: mount.device) : 0;
	}
	return record;
}

struct owned_mount *owned_mounts_begin(struct owned_mounts *owned, const char *point,
				       struct planned_mount planned, struct writer_wait *wait,
				       struct err *e)
{
	struct owned_mount *record = add_record(owned->volumes, point, planned);

	if (!record)
		return err_nomem_null(e);

	const struct volume_path *vpath = vpath_around(owned->volumes, point);
	unsigned flags = (vpath ? record_flags(vpath) : STORE_NEW_WORK) | STORE_LAZY;

	writer_collect(owned->volumes->writer, wait);
	int result = checkpoint_save_owned_mount(owned->volumes, record, false, flags, e);
	writer_collect(owned->volumes->writer, NULL);
	if (result < 0) {
		owned_mount_free(owned->volumes, record);
		return NULL;
	}
	record->in_hand = true;
	return record;
}

/* A plugin may stack the same mount at every call, for nssup to unstack it again. */
static bool is_redundant(const struct volume_table *volumes, const struct owned_mount *record)
{
	const struct owned_mount *other;

	LIST_FOREACH(other, &volumes->owned_mounts, entry)
		if (other != record && !other->in_hand && !other->unseen &&
		    other->disk_sequence == record->disk_sequence &&
		    other->device == record->device && other->inode == record->inode &&
		    other->subvolume == record->subvolume &&
		    other->own_filesystem == record->own_filesystem &&
		    strcmp(other->point, record->point) == 0)
			return true;
	return false;
}

void owned_mounts_finish(struct owned_mounts *owned, struct owned_mount *record,
			 const struct job_result *job)
{
	const struct broker_outcome *outcome = &job->broker;

	record->in_hand = false;
	record->reads_at_finish = table_reader_count(owned->node->reader);
	if (job->status != JOB_DONE) {
		record->overdue = job->status == JOB_HUNG;
		/* The plugin can make a mount hang, and meanwhile move another to its place. */
		if (record->overdue && !record->device)
			drop(owned, record);
		else
			table_watch_read_now(owned->watch);
		return;
	}
	if (!record->device && outcome->result.added_mount && outcome->new_device)
		set_device(owned, record, outcome->new_device);
	if (!record->device || !outcome->result.added_mount || is_redundant(owned->volumes, record))
		drop(owned, record);
	table_watch_schedule(owned->watch);
}

void owned_mounts_note_unmount(struct owned_mounts *owned, const char *point, bool last)
{
	if (!last) {
		table_watch_read_now(owned->watch);
		return;
	}
	for (struct owned_mount *record = LIST_FIRST(&owned->volumes->owned_mounts), *next; record;
	     record = next) {
		next = LIST_NEXT(record, entry);
		if (!record->in_hand && path_below(point, record->point))
			drop(owned, record);
	}
}

/* Other drivers' mounts are recorded too. That grants nothing: no call names their paths. */
static int record_existing(struct owned_mounts *owned, const struct mount_table *table,
			   struct err *e)
{
	const struct roots *roots = &owned->node->roots;
	struct mount_place mount;
	char point[PATH_MAX];
	struct err unclean;

	owned_mounts_clear(owned->volumes);
	for (size_t i = 0; mount_table_entry(table, i, &mount); i++) {
		struct planned_mount found = { .device = mount.layer.device,
					       .own_filesystem = strcmp(mount.root, "/") == 0 };

		if ((roots->count == 0 || is_within_roots(roots, mount.point)) && mount.point[1] &&
		    path_clean(point, mount.point, strlen(mount.point), &unclean) == 0 &&
		    !add_record(owned->volumes, point, found))
			return err_nomem(e);
	}

	owned->volumes->has_all_owned_mounts = true;
	writer_rewrite(owned->volumes->writer);
	writer_flush(owned->volumes->writer, STORE_LAZY);
	return 0;
}

/* The event loop is not running yet. */
static int start(struct owned_mounts *owned, struct err *e)
{
	struct table_watch_user user = { review_delay_ms, on_table, owned };

	owned->watch = table_watch_new(owned->node, user, e);
	if (!owned->watch)
		return -1;

	AUTO_MOUNT_TABLE struct mount_table *table = mount_table_read(&owned->node->ns, e);
	if (!table)
		return -1;
	if (!owned->volumes->has_all_owned_mounts)
		return record_existing(owned, table, e);
	review(owned, table, UINT64_MAX);
	return 0;
}

struct owned_mounts *owned_mounts_new(struct node *node, struct err *e)
{
	struct owned_mounts *owned = err_calloc(sizeof *owned, e);

	if (!owned)
		return NULL;
	*owned = (struct owned_mounts){ .node = node, .volumes = &node->volumes };
	TAILQ_INIT(&owned->waits);
	if (start(owned, e) == 0)
		return owned;
	owned_mounts_free(owned);
	return NULL;
}

void owned_mounts_free(struct owned_mounts *owned)
{
	if (!owned)
		return;
	table_watch_free(owned->watch);
	free(owned);
}

void owned_mounts_forget(struct volume_table *volumes)
{
	bool had_all = volumes->has_all_owned_mounts;
	struct err e;

	owned_mounts_clear(volumes);
	if (had_all && checkpoint_save_node(volumes, STORE_TEARDOWN | STORE_LAZY, &e) < 0)
		log_warn("going on without recording that the plugin has no broker: %s", e.msg);
	writer_flush(volumes->writer, STORE_LAZY);
}
