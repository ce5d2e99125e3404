#include "supervisor/broker/owned_mounts.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"
#include "nsutil/mount/changes.h"
#include "nsutil/path.h"
#include "supervisor/state/checkpoint/checkpoint.h"

/* A review costs time for every mount, so with many it is done less often. */
enum {
	REVIEW_MS = 100,
	REVIEW_MS_PER_OWNED_MOUNT = 1
};

struct owned_mounts {
	struct node *node;
	struct volume_table *volumes;
	struct mount_changes changes;
	struct event *changed, *review_timer;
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

static bool is_owned_mount_to(const struct owned_mount *owned_mount, const char *point,
			      uint64_t inode)
{
	return strcmp(owned_mount->point, point) == 0 &&
	       (!owned_mount->inode || !inode || owned_mount->inode == inode);
}

/* Whether a volume that is still up was mounted from the very disk that now has that device. */
static bool keeps_disk(const struct volume_table *volumes, const struct owned_mount *owned_mount)
{
	const struct volume_path *vpath = vpath_around(volumes, owned_mount->point);

	if (!owned_mount->disk_sequence || !vpath || vpath->phase == PHASE_DOWN)
		return false;
	for (unsigned i = 0; i < vpath->mount_count; i++)
		if (vpath->mounts[i].device == owned_mount->device)
			return device_sequence(owned_mount->device) == owned_mount->disk_sequence;
	return false;
}

static enum standing judge_disk(const struct volume_table *volumes, dev_t device)
{
	const struct owned_mount *owned_mount;

	LIST_FOREACH(owned_mount, &volumes->owned_mounts, entry)
		if (owned_mount->device == device && keeps_disk(volumes, owned_mount))
			return STANDING_OWN_FILESYSTEM;
	return STANDING_OUTSIDE;
}

enum standing owned_mounts_judge(void *arg, const struct spot *spot)
{
	const struct owned_mounts *owned_mounts = arg;
	const struct owned_mount *owned_mount;
	char point[PATH_MAX];
	bool has_owned_mount = false;

	if (!spot->path[0])
		return judge_disk(owned_mounts->volumes, spot->device);
	if (!vpath_around(owned_mounts->volumes, spot->path))
		return STANDING_OUTSIDE;
	snprintf(point, sizeof point, "%.*s", (int)spot->point_length ?: 1, spot->path);

	bool in_vpath = vpath_around(owned_mounts->volumes, point);
	LIST_FOREACH(owned_mount, &owned_mounts->volumes->owned_mounts, entry) {
		if (owned_mount->device != spot->device ||
		    (owned_mount->unseen && !keeps_disk(owned_mounts->volumes, owned_mount)))
			continue;
		/* Propagation and healing make more mounts of it. */
		if (in_vpath && owned_mount->own_filesystem &&
		    vpath_around(owned_mounts->volumes, owned_mount->point))
			return STANDING_OWN_FILESYSTEM;
		has_owned_mount =
			has_owned_mount || is_owned_mount_to(owned_mount, point, spot->inode);
	}
	if (in_vpath)
		return has_owned_mount ? STANDING_OWN_MOUNT : STANDING_FOREIGN;
	return has_owned_mount || !is_within_roots(&owned_mounts->node->roots, point)
		       ? STANDING_GROUND
		       : STANDING_FOREIGN;
}

/* No mount outlasts a power cut, so these records need no sync. */
static void note(struct owned_mounts *owned_mounts, const struct owned_mount *owned_mount,
		 bool gone)
{
	struct err e;

	if (checkpoint_save_owned_mount(owned_mounts->volumes, owned_mount, gone,
					STORE_TEARDOWN | STORE_LAZY, &e) < 0)
		log_warn("going on without recording the mount at '%s': %s", owned_mount->point,
			 e.msg);
}

static void lapse(struct owned_mounts *owned_mounts, struct owned_mount *owned_mount)
{
	note(owned_mounts, owned_mount, true);
	owned_mount_free(owned_mounts->volumes, owned_mount);
}

/* The device was read after the mount, when the plugin may have stacked a bind on it. */
static void settle(struct owned_mounts *owned_mounts, struct owned_mount *owned_mount, dev_t device)
{
	const struct owned_mount *other;

	LIST_FOREACH(other, &owned_mounts->volumes->owned_mounts, entry)
		if (other->device == device && !other->own_filesystem)
			owned_mount->own_filesystem = false;
	owned_mount->device = device;
	note(owned_mounts, owned_mount, false);
}

static bool is_mounted(const struct mount_table *table, const struct owned_mount *owned_mount)
{
	struct mount_place mount;
	bool found = mount_table_place(table, owned_mount->point, &mount);

	/* It is nearly always on top. */
	for (size_t i = 0; found; found = mount_table_entry(table, i++, &mount))
		if (mount.layer.device == owned_mount->device &&
		    strcmp(mount.point, owned_mount->point) == 0)
			return true;
	return false;
}

static void schedule_review(struct owned_mounts *owned_mounts)
{
	const struct owned_mount *owned_mount;
	int64_t ms = REVIEW_MS;

	if (evtimer_pending(owned_mounts->review_timer, NULL))
		return;
	LIST_FOREACH(owned_mount, &owned_mounts->volumes->owned_mounts, entry)
		ms += REVIEW_MS_PER_OWNED_MOUNT;

	struct timeval delay = clock_timeval(ms);
	event_add(owned_mounts->review_timer, &delay);
}

static void review_owned_mount(struct owned_mounts *owned_mounts, struct owned_mount *owned_mount,
			       const struct mount_table *table)
{
	const struct volume_path *vpath = vpath_around(owned_mounts->volumes, owned_mount->point);
	struct mount_place top;

	if (!owned_mount->device && mount_table_place(table, owned_mount->point, &top) &&
	    strcmp(top.point, owned_mount->point) == 0)
		settle(owned_mounts, owned_mount, top.layer.device);
	else if (is_mounted(table, owned_mount) &&
		 (!owned_mount->unseen || keeps_disk(owned_mounts->volumes, owned_mount)))
		owned_mount->overdue = owned_mount->unseen = false;
	else if (keeps_disk(owned_mounts->volumes, owned_mount))
		owned_mount->unseen = true;
	else if (vpath && vpath->volume->has_worker)
		schedule_review(owned_mounts);
	else if (!vpath || !owned_mount->overdue)
		lapse(owned_mounts, owned_mount);
}

static int review(struct owned_mounts *owned_mounts, struct err *e)
{
	if (LIST_EMPTY(&owned_mounts->volumes->owned_mounts))
		return 0;

	struct mount_table *table = mount_table_read(&owned_mounts->node->ns, e);
	if (!table)
		return -1;
	for (struct owned_mount *owned_mount = LIST_FIRST(&owned_mounts->volumes->owned_mounts),
				*next;
	     owned_mount; owned_mount = next) {
		next = LIST_NEXT(owned_mount, entry);
		if (!owned_mount->in_hand)
			review_owned_mount(owned_mounts, owned_mount, table);
	}
	mount_table_free(table);
	return 0;
}

static void review_now(struct owned_mounts *owned_mounts)
{
	struct err e;

	if (review(owned_mounts, &e) == 0)
		return;
	log_warn("%s", e.msg);
	schedule_review(owned_mounts);
}

static void on_review(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct owned_mounts *owned_mounts = arg;

	mount_changes_drain(&owned_mounts->changes);
	event_add(owned_mounts->changed, NULL);
	review_now(owned_mounts);
}

static void on_mounts_changed(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	schedule_review(arg);
}

static struct owned_mount *draw_up(struct volume_table *volumes, const char *point,
				   struct coming_mount mount)
{
	struct owned_mount *owned_mount =
		owned_mount_new(volumes, volumes->last_owned_mount + 1, point);

	if (owned_mount) {
		owned_mount->device = mount.device;
		owned_mount->inode = mount.inode;
		owned_mount->own_filesystem = mount.own_filesystem;
		owned_mount->disk_sequence =
			mount.own_filesystem ? device_sequence(mount.device) : 0;
	}
	return owned_mount;
}

struct owned_mount *owned_mounts_announce(struct owned_mounts *owned_mounts, const char *point,
					  struct coming_mount coming, struct err *e)
{
	struct owned_mount *owned_mount = draw_up(owned_mounts->volumes, point, coming);

	if (!owned_mount) {
		(void)err_nomem(e);
		return NULL;
	}
	if (checkpoint_save_owned_mount(owned_mounts->volumes, owned_mount, false,
					STORE_NEW_WORK | STORE_LAZY, e) < 0) {
		owned_mount_free(owned_mounts->volumes, owned_mount);
		return NULL;
	}
	owned_mount->in_hand = true;
	return owned_mount;
}

/* A plugin may stack the same mount at every call, for nssup to peel it off again. */
static bool is_redundant(const struct volume_table *volumes, const struct owned_mount *owned_mount)
{
	const struct owned_mount *other;

	LIST_FOREACH(other, &volumes->owned_mounts, entry)
		if (other != owned_mount && !other->in_hand && !other->unseen &&
		    other->disk_sequence == owned_mount->disk_sequence &&
		    other->device == owned_mount->device && other->inode == owned_mount->inode &&
		    other->own_filesystem == owned_mount->own_filesystem &&
		    strcmp(other->point, owned_mount->point) == 0)
			return true;
	return false;
}

void owned_mounts_conclude(struct owned_mounts *owned_mounts, struct owned_mount *owned_mount,
			   const struct broker_outcome *outcome)
{
	owned_mount->in_hand = false;
	if (!owned_mount->device && outcome->verdict.added_mount && outcome->new_device)
		settle(owned_mounts, owned_mount, outcome->new_device);
	if (!owned_mount->device || !outcome->verdict.added_mount ||
	    is_redundant(owned_mounts->volumes, owned_mount))
		lapse(owned_mounts, owned_mount);
	schedule_review(owned_mounts);
}

void owned_mounts_conclude_blindly(struct owned_mounts *owned_mounts,
				   struct owned_mount *owned_mount, bool hangs)
{
	owned_mount->in_hand = false;
	owned_mount->overdue = hangs;
	/* The plugin can make a mount hang, and meanwhile move another to its place. */
	if (hangs && !owned_mount->device)
		lapse(owned_mounts, owned_mount);
	else
		review_now(owned_mounts);
}

void owned_mounts_note_unmount(struct owned_mounts *owned_mounts, const char *point, bool vacated)
{
	if (!vacated) {
		review_now(owned_mounts);
		return;
	}
	for (struct owned_mount *owned_mount = LIST_FIRST(&owned_mounts->volumes->owned_mounts),
				*next;
	     owned_mount; owned_mount = next) {
		next = LIST_NEXT(owned_mount, entry);
		if (!owned_mount->in_hand && path_below(point, owned_mount->point))
			lapse(owned_mounts, owned_mount);
	}
}

/* Other drivers' mounts get owned mounts too, which count for nothing since no call names their
 * paths. */
static int inherit(struct owned_mounts *owned_mounts, struct err *e)
{
	const struct roots *roots = &owned_mounts->node->roots;
	struct mount_table *table = mount_table_read(&owned_mounts->node->ns, e);
	struct mount_place mount;
	char point[PATH_MAX];
	struct err unclean;
	int result = table ? 0 : -1;

	owned_mounts_clear(owned_mounts->volumes);
	for (size_t i = 0; result == 0 && mount_table_entry(table, i, &mount); i++) {
		struct coming_mount found = { .device = mount.layer.device,
					      .own_filesystem = strcmp(mount.root, "/") == 0 };

		if ((roots->count == 0 || is_within_roots(roots, mount.point)) && mount.point[1] &&
		    path_clean(point, mount.point, strlen(mount.point), &unclean) == 0 &&
		    !draw_up(owned_mounts->volumes, point, found))
			result = err_nomem(e);
	}
	mount_table_free(table);
	if (result < 0)
		return -1;

	owned_mounts->volumes->has_all_owned_mounts = true;
	if (store_compact(owned_mounts->volumes->store, e) < 0) {
		log_warn("going on without recording the mounts that were found: %s", e->msg);
		owned_mounts->volumes->has_all_owned_mounts = false;
	}
	return 0;
}

static int open_parts(struct owned_mounts *owned_mounts, struct err *e)
{
	struct event_base *base = owned_mounts->node->base;

	if (mount_changes_open(&owned_mounts->changes, &owned_mounts->node->ns, e) < 0)
		return -1;
	owned_mounts->changed =
		event_new(base, owned_mounts->changes.fd, EV_READ, on_mounts_changed, owned_mounts);
	owned_mounts->review_timer = evtimer_new(base, on_review, owned_mounts);
	if (!owned_mounts->changed || !owned_mounts->review_timer ||
	    event_add(owned_mounts->changed, NULL) < 0)
		return err_nomem(e);
	return owned_mounts->volumes->has_all_owned_mounts ? review(owned_mounts, e)
							   : inherit(owned_mounts, e);
}

struct owned_mounts *owned_mounts_new(struct node *node, struct err *e)
{
	struct owned_mounts *owned_mounts = malloc(sizeof *owned_mounts);

	if (!owned_mounts) {
		(void)err_nomem(e);
		return NULL;
	}
	*owned_mounts = (struct owned_mounts){ .node = node,
					       .volumes = &node->volumes,
					       .changes = MOUNT_CHANGES_CLOSED };
	if (open_parts(owned_mounts, e) == 0)
		return owned_mounts;
	owned_mounts_free(owned_mounts);
	return NULL;
}

void owned_mounts_free(struct owned_mounts *owned_mounts)
{
	if (!owned_mounts)
		return;
	if (owned_mounts->changed)
		event_free(owned_mounts->changed);
	if (owned_mounts->review_timer)
		event_free(owned_mounts->review_timer);
	mount_changes_close(&owned_mounts->changes);
	free(owned_mounts);
}

void owned_mounts_renounce(struct volume_table *volumes)
{
	bool had_all = volumes->has_all_owned_mounts;
	struct err e;

	owned_mounts_clear(volumes);
	if (had_all && checkpoint_save_node(volumes, STORE_TEARDOWN | STORE_LAZY, &e) < 0)
		log_warn("going on without recording that the plugin has no broker: %s", e.msg);
}
