#include "supervisor/volume/roots/persistent_dir.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/kernel.h"
#include "nsutil/log.h"
#include "nsutil/path.h"

/* False if there is no persistent directory. */
static bool persistent_dir_path(const struct roots *roots, const char *below, char path[PATH_MAX])
{
	const struct root *home = roots_first(roots, LEVEL_PUBLISH);

	return roots->preset->persistent_dir && home &&
	       snprintf(path, PATH_MAX, "%s/%s%s", home->path, roots->preset->persistent_dir,
			below) < PATH_MAX;
}

bool persistent_dir_holds(const struct roots *roots, const char *path)
{
	char persistent_dir[PATH_MAX];

	return persistent_dir_path(roots, "", persistent_dir) && path_below(persistent_dir, path);
}

static bool is_on_root_filesystem(const struct mount_table *table, const char *path)
{
	struct mount_place place;

	return !mount_table_place(table, path, &place) || strcmp(place.point, "/") == 0;
}

static int bind_tree(const char *from, const char *to, struct err *e)
{
	AUTO_FD int source = path_open_dir(from, strlen(from), NULL, e);
	AUTO_FD int target = source < 0 ? -1 : path_open_dir(to, strlen(to), NULL, e);

	if (target < 0)
		return -1;
	CRASH_POINT("persistent_dir.before");

	AUTO_FD int tree = open_tree(
		source, "", AT_EMPTY_PATH | AT_RECURSIVE | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	if (tree < 0 ||
	    move_mount(tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
		return err_sys(e, "cannot bind '%s' on '%s'", from, to);
	CRASH_POINT("persistent_dir.after");
	return 0;
}

int persistent_dir_bind_staging(const struct roots *roots, const struct root *root,
				const struct mount_table *table, struct err *e)
{
	char shelter[PATH_MAX];

	if (root != roots_first(roots, LEVEL_STAGE) ||
	    !persistent_dir_path(roots, "/staged", shelter) ||
	    !is_on_root_filesystem(table, root->path) || is_on_root_filesystem(table, shelter) ||
	    path_below(root->path, shelter))
		return 0;
	if (mount_table_each_beneath(table, root->path, NULL, NULL) > 0) {
		log_warn("mounts in '%s' will end with the container: some are there already, and "
			 "moving the root would hide them",
			 root->name);
		return 0;
	}
	if (kernel_require(KERNEL_CLONE_MOUNTS, e) < 0 ||
	    path_make_dirs(shelter, strlen(shelter), 0, 0755, e) < 0 ||
	    bind_tree(shelter, root->path, e) < 0)
		return err_wrap(e, "cannot keep staging mounts in the propagated mount");
	return 1;
}
