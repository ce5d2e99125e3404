#include "supervisor/broker/deeds.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/clock.h"
#include "nsutil/log.h"
#include "nsutil/mount/changes.h"
#include "nsutil/path.h"
#include "supervisor/checkpoint/checkpoint.h"

/* A review costs time for every mount, so with many it is done less often. */
enum {
	REVIEW_MS = 100,
	REVIEW_MS_PER_DEED = 1
};

struct deeds {
	struct node *node;
	struct ledger *ledger;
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

static bool is_deed_to(const struct deed *deed, const char *point, uint64_t inode)
{
	return strcmp(deed->point, point) == 0 && (!deed->inode || !inode || deed->inode == inode);
}

/* Whether a volume that is still up was mounted from the very disk that now has that device. */
static bool keeps_disk(const struct ledger *ledger, const struct deed *deed)
{
	const struct site *site = ledger_site_around(ledger, deed->point);

	if (!deed->disk_sequence || !site || site->phase == PHASE_DOWN)
		return false;
	for (unsigned i = 0; i < site->mount_count; i++)
		if (site->mounts[i].device == deed->device)
			return device_sequence(deed->device) == deed->disk_sequence;
	return false;
}

static enum standing judge_disk(const struct ledger *ledger, dev_t device)
{
	const struct deed *deed;

	LIST_FOREACH(deed, &ledger->deeds, entry)
		if (deed->device == device && keeps_disk(ledger, deed))
			return STANDING_OWN_FILESYSTEM;
	return STANDING_OUTSIDE;
}

enum standing deeds_judge(void *arg, const struct spot *spot)
{
	const struct deeds *deeds = arg;
	const struct deed *deed;
	char point[PATH_MAX];
	bool has_deed = false;

	if (!spot->path[0])
		return judge_disk(deeds->ledger, spot->device);
	if (!ledger_site_around(deeds->ledger, spot->path))
		return STANDING_OUTSIDE;
	snprintf(point, sizeof point, "%.*s", (int)spot->point_length ?: 1, spot->path);

	bool in_site = ledger_site_around(deeds->ledger, point);
	LIST_FOREACH(deed, &deeds->ledger->deeds, entry) {
		if (deed->device != spot->device ||
		    (deed->unseen && !keeps_disk(deeds->ledger, deed)))
			continue;
		/* Propagation and healing make more mounts of it. */
		if (in_site && deed->own_filesystem &&
		    ledger_site_around(deeds->ledger, deed->point))
			return STANDING_OWN_FILESYSTEM;
		has_deed = has_deed || is_deed_to(deed, point, spot->inode);
	}
	if (in_site)
		return has_deed ? STANDING_OWN_MOUNT : STANDING_FOREIGN;
	return has_deed || !is_within_roots(&deeds->node->roots, point) ? STANDING_GROUND
									: STANDING_FOREIGN;
}

/* No mount outlasts a power cut, so these records need no sync. */
static void note(struct deeds *deeds, const struct deed *deed, bool gone)
{
	struct err e;

	if (checkpoint_save_deed(deeds->ledger, deed, gone, STORE_TEARDOWN | STORE_LAZY, &e) < 0)
		log_warn("going on without recording the mount at '%s': %s", deed->point, e.msg);
}

static void lapse(struct deeds *deeds, struct deed *deed)
{
	note(deeds, deed, true);
	deed_free(deeds->ledger, deed);
}

/* The device was read after the mount, when the plugin may have stacked a bind on it. */
static void settle(struct deeds *deeds, struct deed *deed, dev_t device)
{
	const struct deed *other;

	LIST_FOREACH(other, &deeds->ledger->deeds, entry)
		if (other->device == device && !other->own_filesystem)
			deed->own_filesystem = false;
	deed->device = device;
	note(deeds, deed, false);
}

static bool is_mounted(const struct mount_table *table, const struct deed *deed)
{
	struct mount_place mount;
	bool found = mount_table_place(table, deed->point, &mount);

	/* It is nearly always on top. */
	for (size_t i = 0; found; found = mount_table_entry(table, i++, &mount))
		if (mount.layer.device == deed->device && strcmp(mount.point, deed->point) == 0)
			return true;
	return false;
}

static void schedule_review(struct deeds *deeds)
{
	const struct deed *deed;
	int64_t ms = REVIEW_MS;

	if (evtimer_pending(deeds->review_timer, NULL))
		return;
	LIST_FOREACH(deed, &deeds->ledger->deeds, entry)
		ms += REVIEW_MS_PER_DEED;

	struct timeval delay = clock_timeval(ms);
	event_add(deeds->review_timer, &delay);
}

static void review_deed(struct deeds *deeds, struct deed *deed, const struct mount_table *table)
{
	const struct site *site = ledger_site_around(deeds->ledger, deed->point);
	struct mount_place top;

	if (!deed->device && mount_table_place(table, deed->point, &top) &&
	    strcmp(top.point, deed->point) == 0)
		settle(deeds, deed, top.layer.device);
	else if (is_mounted(table, deed) && (!deed->unseen || keeps_disk(deeds->ledger, deed)))
		deed->overdue = deed->unseen = false;
	else if (keeps_disk(deeds->ledger, deed))
		deed->unseen = true;
	else if (site && site->volume->has_worker)
		schedule_review(deeds);
	else if (!site || !deed->overdue)
		lapse(deeds, deed);
}

static int review(struct deeds *deeds, struct err *e)
{
	if (LIST_EMPTY(&deeds->ledger->deeds))
		return 0;

	struct mount_table *table = mount_table_read(&deeds->node->ns, e);
	if (!table)
		return -1;
	for (struct deed *deed = LIST_FIRST(&deeds->ledger->deeds), *next; deed; deed = next) {
		next = LIST_NEXT(deed, entry);
		if (!deed->in_hand)
			review_deed(deeds, deed, table);
	}
	mount_table_free(table);
	return 0;
}

static void review_now(struct deeds *deeds)
{
	struct err e;

	if (review(deeds, &e) == 0)
		return;
	log_warn("%s", e.msg);
	schedule_review(deeds);
}

static void on_review(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	struct deeds *deeds = arg;

	mount_changes_drain(&deeds->changes);
	event_add(deeds->changed, NULL);
	review_now(deeds);
}

static void on_mounts_changed(evutil_socket_t fd, short what, void *arg)
{
	(void)fd, (void)what;
	schedule_review(arg);
}

static struct deed *draw_up(struct ledger *ledger, const char *point, struct coming_mount mount)
{
	struct deed *deed = deed_new(ledger, ledger->last_deed + 1, point);

	if (deed) {
		deed->device = mount.device;
		deed->inode = mount.inode;
		deed->own_filesystem = mount.own_filesystem;
		deed->disk_sequence = mount.own_filesystem ? device_sequence(mount.device) : 0;
	}
	return deed;
}

struct deed *deeds_announce(struct deeds *deeds, const char *point, struct coming_mount coming,
			    struct err *e)
{
	struct deed *deed = draw_up(deeds->ledger, point, coming);

	if (!deed) {
		(void)err_nomem(e);
		return NULL;
	}
	if (checkpoint_save_deed(deeds->ledger, deed, false, STORE_NEW_WORK | STORE_LAZY, e) < 0) {
		deed_free(deeds->ledger, deed);
		return NULL;
	}
	deed->in_hand = true;
	return deed;
}

/* A plugin may stack the same mount at every call, for nssup to peel it off again. */
static bool is_redundant(const struct ledger *ledger, const struct deed *deed)
{
	const struct deed *other;

	LIST_FOREACH(other, &ledger->deeds, entry)
		if (other != deed && !other->in_hand && !other->unseen &&
		    other->disk_sequence == deed->disk_sequence && other->device == deed->device &&
		    other->inode == deed->inode && other->own_filesystem == deed->own_filesystem &&
		    strcmp(other->point, deed->point) == 0)
			return true;
	return false;
}

void deeds_conclude(struct deeds *deeds, struct deed *deed, const struct broker_outcome *outcome)
{
	deed->in_hand = false;
	if (!deed->device && outcome->verdict.added_mount && outcome->new_device)
		settle(deeds, deed, outcome->new_device);
	if (!deed->device || !outcome->verdict.added_mount || is_redundant(deeds->ledger, deed))
		lapse(deeds, deed);
	schedule_review(deeds);
}

void deeds_conclude_blindly(struct deeds *deeds, struct deed *deed, bool hangs)
{
	deed->in_hand = false;
	deed->overdue = hangs;
	/* The plugin can make a mount hang, and meanwhile move another to its place. */
	if (hangs && !deed->device)
		lapse(deeds, deed);
	else
		review_now(deeds);
}

void deeds_note_unmount(struct deeds *deeds, const char *point, bool vacated)
{
	if (!vacated) {
		review_now(deeds);
		return;
	}
	for (struct deed *deed = LIST_FIRST(&deeds->ledger->deeds), *next; deed; deed = next) {
		next = LIST_NEXT(deed, entry);
		if (!deed->in_hand && path_below(point, deed->point))
			lapse(deeds, deed);
	}
}

/* Other drivers' mounts get deeds too, which count for nothing since no call names their paths. */
static int inherit(struct deeds *deeds, struct err *e)
{
	const struct roots *roots = &deeds->node->roots;
	struct mount_table *table = mount_table_read(&deeds->node->ns, e);
	struct mount_place mount;
	char point[PATH_MAX];
	struct err unclean;
	int result = table ? 0 : -1;

	ledger_forget_deeds(deeds->ledger);
	for (size_t i = 0; result == 0 && mount_table_entry(table, i, &mount); i++) {
		struct coming_mount found = { .device = mount.layer.device,
					      .own_filesystem = strcmp(mount.root, "/") == 0 };

		if ((roots->count == 0 || is_within_roots(roots, mount.point)) && mount.point[1] &&
		    path_clean(point, mount.point, strlen(mount.point), &unclean) == 0 &&
		    !draw_up(deeds->ledger, point, found))
			result = err_nomem(e);
	}
	mount_table_free(table);
	if (result < 0)
		return -1;

	deeds->ledger->has_all_deeds = true;
	if (store_compact(deeds->ledger->store, e) < 0) {
		log_warn("going on without recording the mounts that were found: %s", e->msg);
		deeds->ledger->has_all_deeds = false;
	}
	return 0;
}

static int open_parts(struct deeds *deeds, struct err *e)
{
	struct event_base *base = deeds->node->base;

	if (mount_changes_open(&deeds->changes, &deeds->node->ns, e) < 0)
		return -1;
	deeds->changed = event_new(base, deeds->changes.fd, EV_READ, on_mounts_changed, deeds);
	deeds->review_timer = evtimer_new(base, on_review, deeds);
	if (!deeds->changed || !deeds->review_timer || event_add(deeds->changed, NULL) < 0)
		return err_nomem(e);
	return deeds->ledger->has_all_deeds ? review(deeds, e) : inherit(deeds, e);
}

struct deeds *deeds_new(struct node *node, struct err *e)
{
	struct deeds *deeds = malloc(sizeof *deeds);

	if (!deeds) {
		(void)err_nomem(e);
		return NULL;
	}
	*deeds = (struct deeds){ .node = node,
				 .ledger = &node->ledger,
				 .changes = MOUNT_CHANGES_CLOSED };
	if (open_parts(deeds, e) == 0)
		return deeds;
	deeds_free(deeds);
	return NULL;
}

void deeds_free(struct deeds *deeds)
{
	if (!deeds)
		return;
	if (deeds->changed)
		event_free(deeds->changed);
	if (deeds->review_timer)
		event_free(deeds->review_timer);
	mount_changes_close(&deeds->changes);
	free(deeds);
}

void deeds_renounce(struct ledger *ledger)
{
	bool had_all = ledger->has_all_deeds;
	struct err e;

	ledger_forget_deeds(ledger);
	if (had_all && checkpoint_save_node(ledger, STORE_TEARDOWN | STORE_LAZY, &e) < 0)
		log_warn("going on without recording that the plugin has no broker: %s", e.msg);
}
