#include "nsutil/mount/graft.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/kernel.h"
#include "nsutil/mount/share.h"
#include "nsutil/path.h"

static int clone_tree(const char *path, struct err *e)
{
	AUTO_FD int dir = path_open_dir(path, strlen(path), NULL, e);

	if (dir < 0)
		return -1;

	int tree = open_tree(dir, "",
			     AT_EMPTY_PATH | AT_RECURSIVE | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	return tree < 0 ? err_sys(e, "cannot clone the mount at '%s'", path) : tree;
}

static int attach_tree(int tree, const char *path, struct err *e)
{
	AUTO_FD int dir = path_open_dir(path, strlen(path), NULL, e);

	if (dir < 0)
		return -1;
	if (FAULT_INJECTED("graft.attach") ||
	    move_mount(tree, "", dir, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
		return err_sys(e, "cannot mount on '%s'", path);
	return 0;
}

int graft_clone(struct graft *graft, struct err *e)
{
	if (kernel_require(KERNEL_CLONE_MOUNTS, e) < 0)
		return err_wrap(e, "cannot share '%s'", graft->host_dir);
	graft->tree = clone_tree(graft->host_dir, e);
	return graft->tree < 0 ? -1 : 0;
}

struct comparison {
	const struct graft *graft;
	const struct mount_table *host;
	const char *stranger;
};

static void find_stranger(const char *point, const struct mount_stack *stack, void *data)
{
	struct comparison *c = data;
	struct mount_place place;
	char there[2 * PATH_MAX];

	snprintf(there, sizeof there, "%s%s", c->graft->host_dir[1] ? c->graft->host_dir : "",
		 path_below(c->graft->dir, point));
	if (!mount_table_place(c->host, there, &place) || strcmp(place.point, there) != 0 ||
	    place.layer.device != stack->top.device ||
	    place.layer.root_hash != stack->top.root_hash)
		c->stranger = point;
}

/* Whether an unmount on the mount that `path` lies on would happen on the host as well. */
static bool reaches_host(const struct graft *graft, const struct mount_table *host,
			 const char *path)
{
	struct mount_place place;

	return !mount_table_place(graft->before, path, &place) ||
	       mount_table_has_group(host, place.peer_group);
}

/* Clears away, or notes for graft_commit(), a view of the host's directory that is no peer. */
static int retire(struct graft *graft, const struct mount_table *host, int *dir, bool is_bind,
		  struct err *e)
{
	char parent[PATH_MAX];

	snprintf(parent, sizeof parent, "%.*s",
		 (int)path_parent_length(graft->dir, strlen(graft->dir)), graft->dir);
	if (!is_bind || reaches_host(graft, host, *parent ? parent : "/")) {
		if (!reaches_host(graft, host, graft->dir))
			graft->covered = fd_take(dir);
		return 0;
	}

	AUTO_FD int copy = clone_tree(graft->dir, e);
	if (copy < 0 || mount_detach_alone(graft->dir, e) < 0)
		return -1;
	graft->replaced = fd_take(&copy);
	return 0;
}

int graft_attach(struct graft *graft, const struct mntns *inside, const struct mount_table *host,
		 struct err *e)
{
	struct comparison comparison = { graft, host, NULL };
	struct mount_place ours = { .point = "" }, theirs = { .point = "" };

	AUTO_FD int dir = path_open_dir(graft->dir, strlen(graft->dir), NULL, e);
	if (dir < 0 || !(graft->before = mount_table_read(inside, e)))
		return -1;
	mount_table_place(graft->before, graft->dir, &ours);
	mount_table_place(host, graft->host_dir, &theirs);

	bool same = path_same_file(dir, "", graft->tree, "");
	if (same && ours.peer_group && ours.peer_group == theirs.peer_group)
		return 0;
	mount_table_each_beneath(graft->before, graft->dir, find_stranger, &comparison);
	if (comparison.stranger)
		return err_set(e, ERR_STATE, 0,
			       "that would hide the container's mount at '%s', which the host does "
			       "not have; unmount it, or share the directory before it is used",
			       comparison.stranger);
	if (same && retire(graft, host, &dir, strcmp(ours.point, graft->dir) == 0, e) < 0)
		return -1;
	graft->attached = attach_tree(graft->tree, graft->dir, e) == 0;
	return graft->attached ? 0 : -1;
}

int graft_undo(struct graft *graft, struct err *e)
{
	if (graft->attached && mount_detach_alone(graft->dir, e) < 0)
		return -1;
	return graft->replaced < 0 ? 0 : attach_tree(graft->replaced, graft->dir, e);
}

/* A user namespace locks such copies in place; they then go with the container. */
static void drop_copy(const char *point, const struct mount_stack *stack, void *data)
{
	const struct graft *graft = data;
	const char *below = path_below(graft->dir, point);
	char parent[PATH_MAX];

	snprintf(parent, sizeof parent, ".%.*s", (int)path_parent_length(below, strlen(below)),
		 below);

	AUTO_FD int dir = path_open_in_root(graft->covered, parent, O_PATH | O_DIRECTORY);
	for (unsigned left = stack->layers; dir >= 0 && left > 0; left--)
		mount_change_in(dir, path_last_name(point), MS_REC | MS_PRIVATE, true);
}

void graft_commit(struct graft *graft)
{
	if (graft->covered >= 0)
		mount_table_each_beneath(graft->before, graft->dir, drop_copy, graft);
}

void graft_close(struct graft *graft)
{
	fd_close(&graft->tree);
	fd_close(&graft->replaced);
	fd_close(&graft->covered);
	mount_table_free(graft->before);
	graft->before = NULL;
}
