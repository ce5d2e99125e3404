#include "supervisor/volume/vantage.h"

#include <sys/stat.h>

#include "nsutil/mount/table.h"
#include "supervisor/ledger/sight.h"

_Static_assert(LANDMARKS_MAX > (int)ROOTS_MAX, "a landmark for each root, and one for /");

struct survey {
	const struct roots *roots;
	struct vantage seen;
};

static void add_landmark(struct vantage *vantage, const char *path)
{
	struct stat status;

	if (lstat(path, &status) == 0)
		vantage->landmarks[vantage->count++] =
			(struct landmark){ status.st_dev, status.st_ino };
}

static int survey_inside(const struct mntns *inside, void *data, struct err *e)
{
	struct survey *survey = data;
	struct stat namespace;

	if (fstatat(inside->proc_fd, "self/ns/mnt", &namespace, 0) < 0)
		return err_sys(e, "cannot identify the mount namespace");
	survey->seen.namespace = namespace.st_ino;
	add_landmark(&survey->seen, "/");
	for (size_t i = 0; i < survey->roots->count; i++)
		add_landmark(&survey->seen, survey->roots->list[i].path);
	return 0;
}

static int look_around(const struct node *node, struct vantage *seen, struct err *e)
{
	struct survey survey = { .roots = &node->roots };

	if (mntns_run(&node->ns, survey_inside, &survey, sizeof survey, e) < 0)
		return -1;
	*seen = survey.seen;
	return 0;
}

int vantage_record(struct node *node, struct err *e)
{
	return look_around(node, &node->ledger.vantage, e);
}

/* Devices are numbered anew at each boot. */
static bool same_landmark(struct landmark a, struct landmark b, bool same_boot)
{
	return a.inode == b.inode && (a.device == b.device || !same_boot);
}

static size_t count_familiar_roots(const struct vantage *then, const struct vantage *now,
				   bool same_boot)
{
	size_t count = 0;

	for (size_t i = 1; i < then->count; i++) {
		bool found = false;

		for (size_t j = 1; j < now->count; j++)
			found |= same_landmark(then->landmarks[i], now->landmarks[j], same_boot);
		count += found;
	}
	return count;
}

/* Of the paths where the ledger records a mount: at how many it is seen, and at how many not. */
struct tally {
	size_t shown, absent;
};

static int count_mounts(const struct node *node, struct tally *tally, struct err *e)
{
	struct mount_table *table = mount_table_read(&node->ns, e);
	const struct volume *volume;
	const struct site *site;

	if (!table)
		return -1;
	TAILQ_FOREACH(volume, &node->ledger.volumes, entry)
		TAILQ_FOREACH(site, &volume->sites, entry) {
			struct mount_view view;
			const struct mount_layer *top = &view.stacks[0].top;

			mount_table_view(table, site->path, &view);
			if (view.count > 0 && site_shows(site, top->device, top->root_hash))
				tally->shown++;
			else if (site->mount_count > 0)
				tally->absent++;
		}
	mount_table_free(table);
	return 0;
}

int vantage_check(struct node *node, bool same_boot, bool beside_plugin, struct err *e)
{
	const struct vantage *then = &node->ledger.vantage;
	struct tally mounts = { 0 };
	struct vantage now;

	if (then->count == 0 || !node->ledger.sites_by_path)
		return 0;
	if (look_around(node, &now, e) < 0)
		return -1;
	/* A namespace's number is used again once it has ended. */
	if (then->namespace == now.namespace &&
	    same_landmark(then->landmarks[0], now.landmarks[0], same_boot))
		return 0;
	if (count_mounts(node, &mounts, e) < 0)
		return -1;

	size_t familiar = count_familiar_roots(then, &now, same_boot);
	if (beside_plugin)
		node->elsewhere = familiar == 0 && mounts.shown == 0;
	else
		node->elsewhere =
			familiar < then->count - 1 || mounts.shown == 0 || mounts.absent > 0;
	return 0;
}

int vantage_require(const struct node *node, struct err *e)
{
	if (!node->elsewhere)
		return 0;
	return err_set(e, ERR_STATE, 0,
		       "the checkpoint in '%s' was written in another mount namespace, and its "
		       "volumes cannot be judged from this one; give --pid with a process of the "
		       "plugin's container, or start its supervisor",
		       node->settings->state_dir);
}
