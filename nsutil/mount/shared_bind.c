#include "nsutil/mount/shared_bind.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>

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
	if (FAULT_INJECTED("bind.attach") ||
	    move_mount(tree, "", dir, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
		return err_sys(e, "cannot mount on '%s'", path);
	return 0;
}

int shared_bind_clone(struct shared_bind *share, struct err *e)
{
	if (kernel_require(KERNEL_CLONE_MOUNTS, e) < 0)
		return err_wrap(e, "cannot share '%s'", share->host_dir);
	share->tree = clone_tree(share->host_dir, e);
	return share->tree < 0 ? -1 : 0;
}

struct comparison {
	const struct shared_bind *share;
	const struct mount_table *host;
	const char *unknown;
};

static void find_unknown_mount(const char *point, const struct mount_stack *stack, void *data)
{
	struct comparison *c = data;
	struct mount_place place;
	char there[PATH_MAX];

	if (!path_join(there, c->share->host_dir, path_below(c->share->dir, point)) ||
	    !mount_table_place(c->host, there, &place) || strcmp(place.point, there) != 0 ||
	    place.layer.device != stack->top.device ||
	    place.layer.root_hash != stack->top.root_hash)
		c->unknown = point;
}

/* Whether an unmount on the mount that `path` lies on would happen on the host as well. */
static bool reaches_host(const struct shared_bind *share, const struct mount_table *host,
			 const char *path)
{
	struct mount_place place;

	return !mount_table_place(share->before, path, &place) ||
	       mount_table_has_group(host, place.peer_group);
}

/* Removes a view of the host's directory that is no peer, or leaves that to the commit. */
static int remove_old_view(struct shared_bind *share, const struct mount_table *host, int *dir,
			   bool is_bind, struct err *e)
{
	char parent[PATH_MAX];

	snprintf(parent, sizeof parent, "%.*s",
		 (int)path_parent_length(share->dir, strlen(share->dir)), share->dir);
	if (!is_bind || reaches_host(share, host, *parent ? parent : "/")) {
		if (!reaches_host(share, host, share->dir))
			share->hidden = fd_take(dir);
		return 0;
	}

	AUTO_FD int copy = clone_tree(share->dir, e);
	if (copy < 0 || mount_detach_alone(share->dir, e) < 0)
		return -1;
	share->replaced = fd_take(&copy);
	return 0;
}

int shared_bind_attach(struct shared_bind *share, const struct mntns *inside,
		       const struct mount_table *host, struct err *e)
{
	struct comparison comparison = { share, host, NULL };
	struct mount_place ours = { .point = "" }, theirs = { .point = "" };

	AUTO_FD int dir = path_open_dir(share->dir, strlen(share->dir), NULL, e);
	if (dir < 0 || !(share->before = mount_table_read(inside, e)))
		return -1;
	mount_table_place(share->before, share->dir, &ours);
	mount_table_place(host, share->host_dir, &theirs);

	bool same = path_same_file(dir, "", share->tree, "");
	if (same && ours.peer_group && ours.peer_group == theirs.peer_group)
		return 0;
	mount_table_each_beneath(share->before, share->dir, find_unknown_mount, &comparison);
	if (comparison.unknown)
		return err_set(e, ERR_STATE, 0,
			       "that would hide the container's mount at '%s', which the host does "
			       "not have; unmount it, or share the directory before it is used",
			       comparison.unknown);
	if (same && remove_old_view(share, host, &dir, strcmp(ours.point, share->dir) == 0, e) < 0)
		return -1;
	share->attached = attach_tree(share->tree, share->dir, e) == 0;
	return share->attached ? 0 : -1;
}

int shared_bind_undo(struct shared_bind *share, struct err *e)
{
	if (share->attached && mount_detach_alone(share->dir, e) < 0)
		return -1;
	return share->replaced < 0 ? 0 : attach_tree(share->replaced, share->dir, e);
}

/* A user namespace locks such copies in place; they then go with the container. */
static void drop_copy(const char *point, const struct mount_stack *stack, void *data)
{
	const struct shared_bind *share = data;
	const char *below = path_below(share->dir, point);
	char parent[PATH_MAX];

	snprintf(parent, sizeof parent, ".%.*s", (int)path_parent_length(below, strlen(below)),
		 below);

	AUTO_FD int dir = path_open_in_root(share->hidden, parent, O_PATH | O_DIRECTORY);
	for (unsigned left = stack->layers; dir >= 0 && left > 0; left--)
		mount_change_in(dir, path_last_name(point), MS_REC | MS_PRIVATE, true);
}

void shared_bind_commit(struct shared_bind *share)
{
	if (share->hidden >= 0)
		mount_table_each_beneath(share->before, share->dir, drop_copy, share);
}

void shared_bind_close(struct shared_bind *share)
{
	fd_close(&share->tree);
	fd_close(&share->replaced);
	fd_close(&share->hidden);
	mount_table_free(share->before);
	share->before = NULL;
}
