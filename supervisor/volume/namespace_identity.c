#include "supervisor/volume/namespace_identity.h"

#include <sys/stat.h>

#include "nsutil/mount/table.h"

_Static_assert(ROOT_INODES_MAX > (int)ROOTS_MAX, "an inode for each root, and one for /");

struct identity_query {
	const struct roots *roots;
	struct namespace_identity seen;
};

static void add_root_inode(struct namespace_identity *identity, const char *path)
{
	struct stat status;

	if (lstat(path, &status) == 0)
		identity->root_inodes[identity->count++] =
			(struct root_inode){ status.st_dev, status.st_ino };
}

static int identify_inside(const struct mntns *inside, void *data, struct err *e)
{
	struct identity_query *query = data;
	struct stat namespace;

	if (fstatat(inside->proc_fd, "self/ns/mnt", &namespace, 0) < 0)
		return err_sys(e, "cannot identify the mount namespace");
	query->seen.namespace = namespace.st_ino;
	add_root_inode(&query->seen, "/");
	for (size_t i = 0; i < query->roots->count; i++)
		add_root_inode(&query->seen, query->roots->list[i].path);
	return 0;
}

static int identify(const struct node *node, struct namespace_identity *seen, struct err *e)
{
	struct identity_query query = { .roots = &node->roots };

	if (mntns_run(&node->ns, identify_inside, &query, sizeof query, e) < 0)
		return -1;
	*seen = query.seen;
	return 0;
}

int namespace_identity_record(struct node *node, struct err *e)
{
	return identify(node, &node->volumes.identity, e);
}

/* Devices are numbered anew at each boot. */
static bool same_root_inode(struct root_inode a, struct root_inode b, bool same_boot)
{
	return a.inode == b.inode && (a.device == b.device || !same_boot);
}

static size_t count_familiar_roots(const struct namespace_identity *then,
				   const struct namespace_identity *now, bool same_boot)
{
	size_t count = 0;

	for (size_t i = 1; i < then->count; i++) {
		bool found = false;

		for (size_t j = 1; j < now->count; j++)
			found |= same_root_inode(then->root_inodes[i], now->root_inodes[j],
						 same_boot);
		count += found;
	}
	return count;
}

/* Of the paths where the volume table records a mount: at how many it is seen, and at how many not.
 */
struct mount_counts {
	size_t shown, absent;
};

static int count_mounts(const struct node *node, struct mount_counts *counts, struct err *e)
{
	AUTO_MOUNT_TABLE struct mount_table *table = mount_table_read(&node->ns, e);
	const struct volume *volume;
	const struct volume_path *vpath;

	if (!table)
		return -1;
	TAILQ_FOREACH(volume, &node->volumes.list, entry)
		TAILQ_FOREACH(vpath, &volume->paths, entry) {
			struct mount_view view;
			const struct mount_layer *top = &view.stacks[0].top;

			mount_table_view(table, vpath->path, &view);
			if (view.count > 0 && vpath_shows(vpath, top->device, top->root_hash))
				counts->shown++;
			else if (vpath->record.mount_count > 0)
				counts->absent++;
		}
	return 0;
}

int namespace_identity_check(struct node *node, bool same_boot, bool beside_plugin, struct err *e)
{
	const struct namespace_identity *then = &node->volumes.identity;
	struct mount_counts mounts = { 0 };
	struct namespace_identity now;

	if (then->count == 0 || !node->volumes.paths_by_path)
		return 0;
	if (identify(node, &now, e) < 0)
		return -1;
	/* A namespace's number is used again once it has ended. */
	if (then->namespace == now.namespace &&
	    same_root_inode(then->root_inodes[0], now.root_inodes[0], same_boot))
		return 0;
	if (count_mounts(node, &mounts, e) < 0)
		return -1;

	size_t familiar = count_familiar_roots(then, &now, same_boot);
	if (beside_plugin)
		node->volumes.elsewhere = familiar == 0 && mounts.shown == 0;
	else
		node->volumes.elsewhere =
			familiar < then->count - 1 || mounts.shown == 0 || mounts.absent > 0;
	return 0;
}

int namespace_identity_require(const struct node *node, struct err *e)
{
	if (!node->volumes.elsewhere)
		return 0;
	return err_set(e, ERR_STATE, 0,
		       "the checkpoint in '%s' was written in another mount namespace, and its "
		       "volumes cannot be judged from this one; give --pid with a process of the "
		       "plugin's container, or start its supervisor",
		       node->settings->state_dir);
}
