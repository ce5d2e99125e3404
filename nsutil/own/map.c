#include "nsutil/own/map.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/kernel.h"
#include "nsutil/mount/inspect.h"
#include "nsutil/mount/overmount.h"
#include "nsutil/mount/table.h"
#include "nsutil/mount/unstack.h"
#include "nsutil/own/root.h"
#include "nsutil/userns.h"

static int find_top(const struct mntns *ns, const char *path, struct mount_layer *top,
		    struct err *e)
{
	struct mount_view view;

	if (mount_inspect(ns, path, &view, e) < 0)
		return -1;

	const struct mount_stack *stack = mount_view_find(&view, "");
	if (view.kind == PATH_SYMLINK)
		return err_set(e, ERR_STATE, 0, "it is a symbolic link");
	if (!stack)
		return err_set(e, ERR_STATE, 0, "the target is no mount point");
	*top = stack->top;
	return 0;
}

static int explain_refusal(const struct mount_layer *top, struct err *e)
{
	if (errno == EINVAL)
		return err_set(e, ERR_STATE, 0, "%s has no ID-mapped mounts on this kernel",
			       top->fs_type);
	if (top->attributes & MOUNT_ATTR_IDMAP)
		return err_set(e, ERR_STATE, 0, "the plugin's mount is ID-mapped already");
	return err_set(e, ERR_STATE, errno, "the kernel refuses an ID-mapped mount of it");
}

/* Private, or a mount on another target would propagate on top of it, and show without the map. */
static int clone_mapped(const struct mntns *ns, const char *path, const struct mount_layer *top,
			const struct own_map *map, struct err *e)
{
	if (kernel_require(KERNEL_ALTER_CLONES, e) < 0)
		return -1;
	/* Its own root would need the care that id 0 gets. */
	if (ns->root_uid != 0 || ns->root_gid != 0)
		return err_set(e, ERR_STATE, 0, "the plugin's container has a user namespace");

	AUTO_FD int userns = userns_swapping(ns->proc_fd, map->owner, map->group, e);
	AUTO_FD int tree = userns < 0 ? -1 : mount_clone(path, 0, e);
	if (tree < 0)
		return -1;

	struct mount_attr attr = { .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = userns };
	if (FAULT_INJECTED("map.set"))
		return err_sys(e, "cannot map '%s'", path);
	if (mount_setattr(tree, "", AT_EMPTY_PATH, &attr, sizeof attr) < 0)
		return explain_refusal(top, e);
	return fd_take(&tree);
}

static int clone_top(const struct mntns *ns, const char *path, const struct mount_layer *top,
		     const struct own_map *map, struct err *e)
{
	AUTO_FD int tree = clone_mapped(ns, path, top, map, e);

	if (tree < 0 || !own_map_has_root(map))
		return fd_take(&tree);
	return userns_lock_read_only(
		ns->proc_fd, tree,
		MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | (top->attributes & MOUNT_ATTR_NOEXEC), e);
}

int own_map_clone(const struct mntns *ns, const char *path, const struct own_map *map,
		  struct err *e)
{
	struct mount_layer top;

	return find_top(ns, path, &top, e) < 0 ? -1 : clone_top(ns, path, &top, map, e);
}

/* Why the tree needs a walk, or NULL. It is judged as OnRootMismatch would, for its own ids. */
static const char *judge_for_writer(const struct own_root *root, const struct own_map *map)
{
	struct ownership_spec as_it_is = *root->spec;
	struct own_root unchanged = *root;

	as_it_is.owner = root->found.uid;
	as_it_is.group = root->found.gid;
	unchanged.spec = &as_it_is;
	if (own_map_has_root(map))
		return "a writable target never maps id 0";
	if (!own_root_is_right(&unchanged))
		return as_it_is.has_mode ? "its root has another mode"
					 : "its root is not group-writable and set-group-ID";
	return own_root_is_finished(&unchanged) ? NULL : "an earlier walk is unfinished";
}

static const char *judge_for_reader(const struct own_root *root)
{
	const mode_t readable = S_IRGRP | S_IXGRP;

	if (root->spec->has_group && !root->spec->has_owner &&
	    (root->found.mode & readable) != readable)
		return "it is read-only, and its root is not readable by its group";
	return NULL;
}

static struct id_swap swap_for(bool asked, id_t on_disk, id_t shown)
{
	return asked && on_disk != shown ? (struct id_swap){ on_disk, shown }
					 : (struct id_swap){ 0 };
}

int own_map_plan(const struct mntns *ns, const char *path, const struct ownership_spec *spec,
		 bool reader, struct own_map_plan *plan, struct err *e)
{
	struct mount_layer top;
	struct stat found;

	if (find_top(ns, path, &top, e) < 0)
		return -1;

	/* A map that changes no id comes first, so a server that takes none gets no request. */
	AUTO_FD int trial = clone_mapped(ns, path, &top, &(struct own_map){ 0 }, e);
	if (trial < 0)
		return -1;

	AUTO_FD int fd = own_open_directory(trial);
	if (fd < 0 || fstat(fd, &found) < 0)
		return err_set(e, ERR_STATE, errno, "cannot read its root");

	struct own_root root = {
		.spec = spec,
		.fd = fd,
		.found = { .mode = found.st_mode, .uid = found.st_uid, .gid = found.st_gid },
	};
	bool read_only = top.read_only || top.fs_read_only;

	plan->map = (struct own_map){ swap_for(spec->has_owner, found.st_uid, spec->owner),
				      swap_for(spec->has_group, found.st_gid, spec->group) };

	const char *why =
		reader || read_only ? judge_for_reader(&root) : judge_for_writer(&root, &plan->map);
	if (!why && !read_only && own_map_has_root(&plan->map))
		why = "its mount is writable, and a writable target never maps id 0";
	plan->fits = !why;
	err_fill(&plan->why, ERR_STATE, 0, "%s", why ?: "");
	return why && (reader || read_only) ? err_set(e, ERR_STATE, 0, "%s", why) : 0;
}

int own_map_attach(const struct mntns *ns, const char *source, const char *path,
		   const struct own_map *map, struct err *e)
{
	AUTO_FD int tree = own_map_clone(ns, source, map, e);
	struct mount_view view;

	if (tree < 0 || mount_inspect(ns, path, &view, e) < 0)
		return -1;
	return view.count > 0 ? 0 : mount_attach(path, tree, e);
}

int own_map_apply(const struct mntns *ns, const char *path, const struct own_map *map, bool alone,
		  struct err *e)
{
	struct mount_layer top;

	if (find_top(ns, path, &top, e) < 0)
		return -1;
	if (top.attributes & MOUNT_ATTR_IDMAP)
		return 0;

	AUTO_MOUNT_TABLE struct mount_table *table = mount_table_read(ns, e);
	if (!table)
		return -1;
	if (mount_table_each_beneath(table, path, NULL, NULL) > 0)
		return err_set(e, ERR_STATE, 0, "something is mounted inside it");

	AUTO_FD int tree = clone_top(ns, path, &top, map, e);
	if (tree < 0)
		return -1;
	CRASH_POINT("map.before");
	if ((alone && mount_unstack(ns, path, REMOVE_ABOVE_KEEP, 1, e) < 0) ||
	    mount_replace(path, tree, e) < 0)
		return -1;
	CRASH_POINT("map.after");
	return 0;
}
