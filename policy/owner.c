#include "policy/owner.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/path.h"

static bool holds_data_directory(const struct grants *grants, const struct mount_table *table,
				 const struct mount_place *mount)
{
	struct mount_place place;

	GRANTS_FOREACH(directory, grants, GRANT_DIRECTORY)
		if (path_below(directory, mount->point) ||
		    (mount_table_place(table, directory, &place) &&
		     place.layer.device == mount->layer.device))
			return true;
	return false;
}

enum mount_owner mount_owner(const struct owner_lookup *owners, const struct mount_place *mount)
{
	struct location where = { .point_length = strlen(mount->point),
				  .device = mount->layer.device };

	if (snprintf(where.path, sizeof where.path, "%s", mount->point) >= PATH_MAX)
		return OWNER_OUTSIDE;
	return owners->find(owners->arg, &where);
}

enum fs_owner fs_owner(const struct owner_lookup *owners, const struct mount_table *table,
		       dev_t filesystem)
{
	enum fs_owner owner = FS_OWNER_NONE;
	struct mount_place mount;

	for (size_t i = 0; mount_table_entry(table, i, &mount); i++) {
		if (mount.layer.device != filesystem)
			continue;
		if (holds_data_directory(owners->grants, table, &mount))
			return FS_OWNER_HOST;
		if (owner == FS_OWNER_PLUGIN)
			continue;

		bool own = strcmp(mount.root, "/") == 0 &&
			   mount_owner(owners, &mount) == OWNER_PLUGIN_FS;
		owner = own ? FS_OWNER_PLUGIN : FS_OWNER_HOST;
	}
	if (owner == FS_OWNER_NONE &&
	    owners->find(owners->arg, &(struct location){ .device = filesystem }) ==
		    OWNER_PLUGIN_FS)
		return FS_OWNER_PLUGIN;
	return owner;
}
