#include "supervisor/keeper/mount.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "nsutil/kernel.h"
#include "nsutil/mount/fuse.h"
#include "nsutil/mount/overmount.h"
#include "nsutil/mount/probe.h"
#include "nsutil/mount/table.h"

/* After <sys/mount.h>, whose names it defines too. */
#include <libmount.h>

static bool has_option(const char *options, const char *name)
{
	return mnt_optstr_get_option(options, name, NULL, NULL) == 0;
}

static void copy_value(char *out, size_t room, const char *options, const char *name)
{
	char *value = NULL;
	size_t size = 0;

	mnt_optstr_get_option(options, name, &value, &size);

	size_t quotes = size >= 2 && *value == '"';
	snprintf(out, room, "%.*s", (int)(size - 2 * quotes), value ? value + quotes : "");
}

static int describe(const struct mntns *ns, const char *path, struct keeper_source *source,
		    struct err *e)
{
	AUTO_MOUNT_TABLE struct mount_table *table = mount_table_read(ns, e);
	struct mount_place place;
	char user[16];

	if (!table)
		return -1;
	if (!mount_table_place(table, path, &place) || strcmp(place.point, path) != 0 ||
	    !mount_layer_is_fuse(&place.layer))
		return err_set(e, ERR_STATE, 0, "'%s' is no FUSE mount", path);
	*source = (struct keeper_source){
		.layer = place.layer,
		.default_permissions = has_option(place.options, "default_permissions"),
		.allow_other = has_option(place.options, "allow_other"),
	};
	copy_value(source->context, sizeof source->context, place.options, "context");
	copy_value(user, sizeof user, place.options, "user_id");
	if (!source->allow_other && strcmp(user, "0") != 0)
		return err_set(e, ERR_STATE, 0,
			       "only user %s may use it; mount it with allow_other", user);
	if (place.layer.attributes & MOUNT_ATTR_IDMAP)
		return err_set(e, ERR_STATE, 0, "it is an ID-mapped mount");
	if (mount_table_each_beneath(table, path, NULL, NULL) > 0)
		return err_set(e, ERR_STATE, 0, "something is mounted inside it");
	return 0;
}

int keeper_source_open(const struct mntns *ns, const char *path, struct keeper_source *source,
		       struct fd_list *fds, struct err *e)
{
	/* Targets that are writable may share a keeper with one that is not. Each has its flags on
	 * the keeper's mount. */
	struct mount_attr writable = { .attr_clr = MOUNT_ATTR_RDONLY };
	struct statx status;

	if (kernel_require(KERNEL_FSOPEN | KERNEL_FSCONFIG | KERNEL_FSMOUNT, e) < 0 ||
	    describe(ns, path, source, e) < 0)
		return -1;

	AUTO_FD int root = mount_clone(path, MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID, e);
	if (root < 0)
		return -1;
	if (mount_setattr(root, "", AT_EMPTY_PATH, &writable, sizeof writable) < 0 ||
	    statx(root, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status) < 0)
		return err_sys(e, "cannot clone the mount at '%s'", path);
	if (!S_ISDIR(status.stx_mode))
		return err_set(e, ERR_STATE, 0, "it is no directory");
	if (mount_device_of(root) != source->layer.device)
		return err_set(e, ERR_PENDING, 0, "the mount at '%s' has changed meanwhile", path);

	int connection = fuse_connection_open(fuse_connections_kept(), source->layer.device);
	if (connection < 0)
		return err_sys(e, "cannot find its FUSE connection");
	*fds = (struct fd_list){ .list = { fd_take(&root), connection }, .count = 2 };
	return 0;
}

int keeper_mount_new(const struct keeper_source *source, int fuse, struct err *e)
{
	const struct mount_layer *layer = &source->layer;
	char number[16];
	/* A flag has "" for its value, and one that is left out has NULL. */
	const char *const options[][2] = {
		{ "source", *layer->source ? layer->source : "nssup" },
		{ "subtype", "nssup" },
		{ "fd", number },
		{ "rootmode", "40000" },
		{ "user_id", "0" },
		{ "group_id", "0" },
		{ "allow_other", source->allow_other ? "" : NULL },
		{ "default_permissions", source->default_permissions ? "" : NULL },
		{ "context", *source->context ? source->context : NULL },
	};

	snprintf(number, sizeof number, "%d", fuse);

	AUTO_FD int context = fsopen("fuse", FSOPEN_CLOEXEC);
	int done = context;
	for (size_t i = 0; done >= 0 && i < ARRAY_SIZE(options); i++) {
		const char *value = options[i][1];

		if (value)
			done = fsconfig(context, *value ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG,
					options[i][0], *value ? value : NULL, 0);
	}
	if (done >= 0 && (done = fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0)) == 0)
		done = fsmount(context, FSMOUNT_CLOEXEC,
			       layer->attributes | (layer->fs_read_only ? MOUNT_ATTR_RDONLY : 0));
	return done < 0 ? err_sys(e, "cannot mount a keeper") : done;
}
