/* mount(2) on what is mounted already: binds, remounts and propagation; and umount2(2). */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/mount/table.h"
#include "nsutil/path.h"
#include "policy/broker/hearing.h"

#define PROPAGATION (MS_SHARED | MS_PRIVATE | MS_SLAVE | MS_UNBINDABLE)

/* mount(2) takes only paths. This one leads to the descriptor, and asks no filesystem anything. */
int mount_on(struct hearing *h, int target, const char *source, const char *type,
	     unsigned long flags)
{
	char link[32];

	snprintf(link, sizeof link, "self/fd/%d", target);
	CRASH_POINT("broker.judged");
	if (fchdir(h->caller.proc_fd) < 0)
		return -errno;
	return (int)result_or_errno(
		mount(source, link, type, flags, h->options[0] ? h->options : NULL));
}

/* Leaves *standing alone for what lies in a data directory. */
static int judge_source(struct hearing *h, int source, const struct spot *spot,
			const struct stat *status, enum standing *standing)
{
	bool block = S_ISBLK(status->st_mode);

	if (block && need_device(h, status) < 0)
		return -EPERM;
	if (!block && hearing_has_grant(h, GRANT_DIRECTORY, spot->path))
		return 0;
	*standing = hearing_standing(h, spot);
	if (*standing == STANDING_FOREIGN)
		return refuse_standing(h, *standing);
	if (*standing != STANDING_OUTSIDE)
		return 0;
	return block ? need_free_device(h, source, status)
		     : need_grant(h, GRANT_DIRECTORY, spot->path);
}

static int clone_tree(int source, unsigned recursive)
{
	return (int)result_or_errno(open_tree(
		source, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | recursive));
}

/* The plugin's /dev is a stand-in, or read-only. A raw volume is to be a bind of the real node, by
 * which the supervisor and the orchestrator recognise it. */
static int clone_node(struct hearing *h, int source, const char *path, const struct glance *node)
{
	struct glance glance = { 0 };
	AUTO_FD int real = hearing_go_home(h) ?: open_real_path(path);
	bool same = real >= 0 && glance_at(real, &glance) == 0 && S_ISBLK(glance.status.st_mode) &&
		    glance.status.st_rdev == node->status.st_rdev;
	AUTO_FD int tree = same ? clone_tree(real, 0) : -1;

	return caller_join(&h->caller) ?: tree >= 0 ? fd_take(&tree) : clone_tree(source, 0);
}

/* Moves this process home, and opens the mount at `path` there if it is a copy of `mount`. */
static int open_copy_at_home(struct hearing *h, const char *path, const struct glance *mount)
{
	struct glance glance = { 0 };
	AUTO_FD int copy = hearing_go_home(h) ?: open_real_path(path);

	if (copy < 0 || glance_at(copy, &glance) < 0 || !glance.mount_root ||
	    glance.status.st_dev != mount->status.st_dev ||
	    glance.status.st_ino != mount->status.st_ino)
		return -ENOENT;
	return fd_take(&copy);
}

/* A mount that stays in the plugin's namespace would pass for a success, and leave the workload
 * writing to the node's own disk. It is taken off again. */
static int need_propagation(struct hearing *h, int made, const char *path)
{
	struct glance glance = { 0 };
	char link[32];

	h->outcome->verdict.added_mount = true;
	if (made < 0 || glance_at(made, &glance) < 0 || !glance.mount_root)
		return 0;

	AUTO_FD int copy = open_copy_at_home(h, path, &glance);
	if (copy >= 0)
		return 0;
	h->outcome->verdict.added_mount = false;
	snprintf(link, sizeof link, "self/fd/%d", made);
	if (caller_join(&h->caller) == 0 && fchdir(h->caller.proc_fd) == 0)
		umount2(link, MNT_DETACH);
	return hearing_refuse(h, "only the plugin would see it, since that path is not on a shared "
				 "mount; give nssup a root that holds it");
}

static struct mount_attr bind_attributes(struct hearing *h, bool block, enum standing source)
{
	/* A path's own directories can be renamed to anywhere. Mounts and unmounts beneath a peer
	 * of one would follow it there. */
	struct mount_attr attributes = { .propagation = source == STANDING_GROUND ? MS_SLAVE : 0 };

	/* Nothing is ever cleared that lets a node work, so one on a nodev mount stays dead. */
	if (!hearing_has_grant(h, GRANT_FLAG, "suid"))
		attributes.attr_set |= MOUNT_ATTR_NOSUID;
	if (!block && !hearing_has_grant(h, GRANT_FLAG, "dev"))
		attributes.attr_set |= MOUNT_ATTR_NODEV;
	return attributes;
}

static int bind_mount(struct hearing *h, int target, const struct spot *onto, unsigned long flags)
{
	unsigned recursive = flags & MS_REC ? AT_RECURSIVE : 0;
	enum standing standing = STANDING_OUTSIDE;
	struct glance glance = { 0 };
	struct spot from = { .device = 0 };
	char real[PATH_MAX];

	AUTO_FD int source =
		h->source[0] ? caller_resolve(&h->caller, h->source, 0, real) : -EINVAL;
	if (source < 0)
		return source;
	hearing_describe(h, "a bind of '%.180s' on '%.180s'", real, onto->path);

	int result = glance_at(source, &glance) ?: hearing_locate(h, source, real, &from) ?:
		     judge_source(h, source, &from, &glance.status, &standing);
	if (result == 0 && recursive && standing == STANDING_GROUND)
		result = need_none_foreign_beneath(h, real);
	if (result < 0)
		return result;

	bool block = S_ISBLK(glance.status.st_mode);
	bool is_disk = block && standing == STANDING_OUTSIDE && path_below("/dev", real);
	struct mount_attr attributes = bind_attributes(h, block, standing);
	AUTO_FD int tree =
		is_disk ? clone_node(h, source, real, &glance) : clone_tree(source, recursive);

	result = tree < 0 ? tree : glance_at(tree, &glance) ?:
		 need_owned_mount(h, onto, (struct coming_mount){ is_disk ? glance.status.st_dev : from.device,
			   glance.status.st_ino, standing == STANDING_OWN_FILESYSTEM });
	if (result < 0)
		return result;

	CRASH_POINT("broker.judged");
	if (mount_setattr(tree, "", AT_EMPTY_PATH | recursive, &attributes, sizeof attributes) <
		    0 ||
	    move_mount(tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
		return -errno;
	return need_propagation(h, tree, onto->path);
}

/* The MS_ flags that restrict a mount. statvfs() would ask the filesystem, so they come from the
 * table; and by number, since its path may lead to another mount by now. */
static int read_restrictions(struct hearing *h, const struct glance *mount)
{
	static const struct {
		unsigned attribute;
		int flag;
	} kinds[] = {
		{ MOUNT_ATTR_RDONLY, MS_RDONLY },
		{ MOUNT_ATTR_NOSUID, MS_NOSUID },
		{ MOUNT_ATTR_NODEV, MS_NODEV },
		{ MOUNT_ATTR_NOEXEC, MS_NOEXEC },
		{ MOUNT_ATTR_NOSYMFOLLOW, MS_NOSYMFOLLOW },
	};
	struct mount_table *table = hearing_read_table(h);
	struct mount_place place;
	bool found = false;
	int flags = 0;

	for (size_t i = 0; table && !found && mount_table_entry(table, i, &place); i++)
		found = place.id == mount->mount_id;
	for (size_t i = 0; found && i < ARRAY_SIZE(kinds); i++)
		if (place.layer.attributes & kinds[i].attribute)
			flags |= kinds[i].flag;
	mount_table_free(table);
	return found ? flags : -EIO;
}

/* What a remount must leave as it is, of the `restrictions` that the mount has. A dead node stays
 * dead; whether a raw volume is read-only is the plugin's to say. */
static unsigned long lasting(const struct glance *mount, bool own, int restrictions)
{
	if (S_ISBLK(mount->status.st_mode))
		return restrictions & MS_NODEV;
	return own ? 0 : restrictions;
}

/* A mount propagates, but a change of its flags does not. Without this, a volume that the plugin
 * has made read-only would be writable where the supervisor, and so the workload, sees it. What is
 * at that path there may be another mount of the same filesystem, so it is judged by itself. */
static int mirror_flags(struct hearing *h, const char *path, const struct glance *changed, bool own,
			unsigned long flags)
{
	struct glance glance = { 0 };
	AUTO_FD int copy = open_copy_at_home(h, path, changed);

	if (copy < 0)
		return 0;

	int restrictions = glance_at(copy, &glance) ?: read_restrictions(h, &glance);
	if (restrictions < 0)
		return restrictions;
	return mount_on(h, copy, NULL, NULL, flags | lasting(&glance, own, restrictions) | MS_BIND);
}

static int remount(struct hearing *h, int target, const struct spot *spot, unsigned long flags)
{
	const char *real = spot->path;
	struct glance glance = { 0 };

	hearing_describe(h, "a remount of '%.300s'", real);
	int result = need_vpath(h, spot) ?: glance_at(target, &glance);
	if (result < 0)
		return result;
	if (!glance.mount_root)
		return -EINVAL;

	CRASH_POINT("broker.resolved");
	int restrictions = read_restrictions(h, &glance);
	if (restrictions < 0)
		return restrictions;

	bool own = hearing_owns_filesystem(h, glance.status.st_dev);
	unsigned long kept = lasting(&glance, own, restrictions);

	/* Without MS_BIND it changes the filesystem for everyone who has it mounted. */
	if ((kept & ~flags & MS_RDONLY) || !(flags & MS_BIND))
		result = need_own_filesystem(h, glance.status.st_dev) ?: need_safe_options(h);
	if (result < 0 || (result = need_caller(h)) < 0)
		return result;

	flags |= kept | (forced_flags(h) & ~(S_ISBLK(glance.status.st_mode) ? MS_NODEV : 0UL));
	return mount_on(h, target, NULL, NULL, flags) ?: mirror_flags(h, real, &glance, own, flags);
}

/* A mount point cannot be renamed, only the directories above it. So while its parent is held, its
 * name leads to nobody else's mount. */
static int open_parent(const char *path)
{
	char parent[PATH_MAX];

	snprintf(parent, sizeof parent, "%.*s", (int)path_parent_length(path, strlen(path)) ?: 1,
		 path);
	return open_real_path(parent);
}

static int open_last_name(int parent, const char *path)
{
	if (parent < 0)
		return parent;
	return (int)result_or_errno(openat(parent, path[1] ? path_last_name(path) : ".",
					   O_PATH | O_NOFOLLOW | O_CLOEXEC));
}

static int new_mount(struct hearing *h, const char *path, unsigned long flags)
{
	AUTO_FD int parent = open_parent(path);
	AUTO_FD int target = open_last_name(parent, path);
	struct spot spot;

	hearing_describe(h, "a mount of type '%.40s' on '%.300s'", h->type, path);

	int result = target < 0 ? target : hearing_locate(h, target, path, &spot) ?:
		     need_vpath(h, &spot) ?: perform_new_mount(h, target, &spot, flags);
	if (result < 0)
		return result;

	AUTO_FD int made = caller_join(&h->caller) ?: open_last_name(parent, path);
	if (made >= 0 && hearing_locate(h, made, path, &spot) == 0 && !path[spot.point_length])
		h->outcome->new_device = spot.device;
	return need_propagation(h, made, path);
}

int perform_mount(struct hearing *h)
{
	unsigned long flags = h->request->data.args[3];
	char real[PATH_MAX];
	struct spot spot;

	AUTO_FD int target = caller_resolve(&h->caller, h->target, 0, real);
	if (target < 0)
		return target;

	if ((flags & MS_MGC_MSK) == MS_MGC_VAL)
		flags &= ~(unsigned long)MS_MGC_MSK;
	if (!(flags & (MS_REMOUNT | MS_BIND | PROPAGATION | MS_MOVE)))
		return new_mount(h, real, flags);

	int result = hearing_locate(h, target, real, &spot);
	if (result < 0)
		return result;
	/* The kernel chooses among these in the same order. */
	if (flags & MS_REMOUNT)
		return remount(h, target, &spot, flags);
	if (flags & MS_BIND)
		return bind_mount(h, target, &spot, flags);
	if (flags & PROPAGATION) {
		hearing_describe(h, "a change of propagation at '%.300s'", real);
		return need_vpath(h, &spot) ?: mount_on(h, target, NULL, NULL, flags);
	}
	hearing_describe(h, "a move of a mount to '%.300s'", real);
	return hearing_refuse(h, "mounts are not moved");
}

/* The sandbox withholds the device of a volume that no call had named when the plugin started. The
 * plugin needs it now, to give it back. */
static void offer_node(struct hearing *h, dev_t device)
{
	struct stat node = { .st_mode = S_IFBLK | 0600, .st_rdev = device };
	char name[NAME_MAX + 1];

	if (!major(device) || !device_name(&node, name))
		return;

	AUTO_FD int dev = open_real_path("/dev");
	if (dev >= 0 && faccessat(dev, name, F_OK, AT_SYMLINK_NOFOLLOW) < 0 &&
	    hearing_owns_filesystem(h, device) && hearing_has_grant(h, GRANT_DEVICE, name))
		mknodat(dev, name, node.st_mode, device);
}

/* Its device's number is now free for the next mount, whoever makes that. */
static void report_unmount(struct hearing *h, int parent, const struct spot *spot)
{
	AUTO_FD int rest = open_last_name(parent, spot->path);
	struct glance glance = { 0 };
	bool vacated = rest >= 0 && glance_at(rest, &glance) == 0 && !glance.mount_root;

	fd_close(&rest);
	h->ask(&(struct broker_question){ .topic = vacated ? BROKER_VACATED : BROKER_UNMOUNTED,
					  .spot = *spot });
}

int perform_unmount(struct hearing *h)
{
	int flags = (int)h->request->data.args[1];
	char real[PATH_MAX];
	struct spot spot;

	AUTO_FD int target = caller_resolve(&h->caller, h->target,
					    flags & UMOUNT_NOFOLLOW ? O_NOFOLLOW : 0, real);
	if (target < 0)
		return target;
	fd_close(&target);

	AUTO_FD int parent = open_parent(real);
	target = open_last_name(parent, real);

	int result = target < 0 ? target : hearing_locate(h, target, real, &spot);
	if (result < 0)
		return result;
	/* Not a refusal: Kubernetes' mount library tries this on a directory in /tmp at start. */
	if (real[spot.point_length])
		return -EINVAL;
	/* A descriptor would keep the mount busy. */
	fd_close(&target);

	hearing_describe(h, "an unmount of '%.300s'", real);
	result = need_vpath(h, &spot);
	/* Force aborts the filesystem's requests, whoever made them. */
	if (result == 0 && (flags & MNT_FORCE))
		result = need_own_filesystem(h, spot.device);
	if (result < 0)
		return result;

	offer_node(h, spot.device);

	/* umount2() takes what is on top at that name, which may have been mounted since. It is the
	 * plugin's all the same, but MNT_FORCE was not judged for it. */
	CRASH_POINT("broker.judged");
	if (fchdir(parent) < 0 || umount2(path_last_name(real), flags | UMOUNT_NOFOLLOW) < 0)
		return -errno;
	report_unmount(h, parent, &spot);
	return 0;
}
