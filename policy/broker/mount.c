/* mount(2) on what is mounted already: binds, remounts and propagation; and umount2(2). */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nsutil/device.h"
#include "nsutil/fault.h"
#include "nsutil/fd.h"
#include "nsutil/mount/table.h"
#include "nsutil/path.h"
#include "policy/broker/context.h"

#define PROPAGATION (MS_SHARED | MS_PRIVATE | MS_SLAVE | MS_UNBINDABLE)

/* mount(2) takes only paths. This one leads to the descriptor, and asks no filesystem anything. */
int mount_on(struct syscall_context *ctx, int target, const char *source, const char *type,
	     unsigned long flags)
{
	char link[32];

	snprintf(link, sizeof link, "self/fd/%d", target);
	CRASH_POINT("broker.checked");
	if (fchdir(ctx->caller.proc_fd) < 0)
		return -errno;
	return (int)result_or_errno(
		mount(source, link, type, flags, ctx->options[0] ? ctx->options : NULL));
}

/* Leaves *owner alone for what lies in a data directory. */
static int check_source(struct syscall_context *ctx, int source, const struct location *where,
			const struct stat *status, enum mount_owner *owner)
{
	bool block = S_ISBLK(status->st_mode);

	if (block && need_device(ctx, status) < 0)
		return -EPERM;
	if (!block && context_has_grant(ctx, GRANT_DIRECTORY, where->path))
		return 0;
	*owner = context_mount_owner(ctx, where);
	if (*owner == OWNER_FOREIGN)
		return refuse_owner(ctx, *owner);
	if (*owner != OWNER_OUTSIDE)
		return 0;
	return block ? need_free_device(ctx, source, status)
		     : need_grant(ctx, GRANT_DIRECTORY, where->path);
}

static int clone_tree(int source, unsigned recursive)
{
	return (int)result_or_errno(open_tree(
		source, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | recursive));
}

/* The plugin's /dev is a copy, or read-only. A raw volume is to be a bind of the real node, by
 * which the supervisor and the orchestrator recognise it. */
static int clone_node(struct syscall_context *ctx, int source, const char *path,
		      const struct file_info *node)
{
	struct file_info info = { 0 };
	AUTO_FD int real = context_leave_caller(ctx) ?: open_real_path(path);
	bool same = real >= 0 && file_info_read(real, &info) == 0 && S_ISBLK(info.status.st_mode) &&
		    info.status.st_rdev == node->status.st_rdev;
	AUTO_FD int tree = same ? clone_tree(real, 0) : -1;

	return caller_join(&ctx->caller) ?: tree >= 0 ? fd_take(&tree) : clone_tree(source, 0);
}

/* Leaves the caller's namespace, and opens the mount at `path` if it is a copy of `mount`. */
static int open_propagated(struct syscall_context *ctx, const char *path,
			   const struct file_info *mount)
{
	struct file_info info = { 0 };
	AUTO_FD int copy = context_leave_caller(ctx) ?: open_real_path(path);

	if (copy < 0 || file_info_read(copy, &info) < 0 || !info.mount_root ||
	    info.status.st_dev != mount->status.st_dev ||
	    info.status.st_ino != mount->status.st_ino)
		return -ENOENT;
	return fd_take(&copy);
}

/* A mount that stays in the plugin's namespace would pass for a success, and leave the workload
 * writing to the node's own disk. It is taken off again. */
static int need_propagation(struct syscall_context *ctx, int made, const char *path)
{
	struct file_info info = { 0 };
	char link[32];

	ctx->outcome->result.added_mount = true;
	if (made < 0 || file_info_read(made, &info) < 0 || !info.mount_root)
		return 0;

	AUTO_FD int copy = open_propagated(ctx, path, &info);
	if (copy >= 0)
		return 0;
	ctx->outcome->result.added_mount = false;
	snprintf(link, sizeof link, "self/fd/%d", made);
	if (caller_join(&ctx->caller) == 0 && fchdir(ctx->caller.proc_fd) == 0)
		umount2(link, MNT_DETACH);
	return context_refuse(ctx,
			      "only the plugin would see it, since that path is not on a shared "
			      "mount; give nssup a root that holds it");
}

static struct mount_attr bind_attributes(struct syscall_context *ctx, bool block,
					 enum mount_owner source)
{
	/* A volume path's directories can be renamed to anywhere. Mounts and unmounts beneath a
	 * peer of one would follow it there. */
	struct mount_attr attributes = { .propagation = source == OWNER_UNDERLYING ? MS_SLAVE : 0 };

	/* Nothing is ever cleared that lets a node work, so one on a nodev mount stays unusable. */
	if (!context_has_grant(ctx, GRANT_FLAG, "suid"))
		attributes.attr_set |= MOUNT_ATTR_NOSUID;
	if (!block && !context_has_grant(ctx, GRANT_FLAG, "dev"))
		attributes.attr_set |= MOUNT_ATTR_NODEV;
	return attributes;
}

static int bind_mount(struct syscall_context *ctx, int target, const struct location *onto,
		      unsigned long flags)
{
	unsigned recursive = flags & MS_REC ? AT_RECURSIVE : 0;
	enum mount_owner owner = OWNER_OUTSIDE;
	struct file_info info = { 0 };
	struct location from = { .device = 0 };
	char real[PATH_MAX];

	AUTO_FD int source =
		ctx->source[0] ? caller_resolve(&ctx->caller, ctx->source, 0, real) : -EINVAL;
	if (source < 0)
		return source;
	context_describe(ctx, "a bind of '%.180s' on '%.180s'", real, onto->path);

	int result = file_info_read(source, &info) ?: context_locate(ctx, source, real, &from) ?:
		     check_source(ctx, source, &from, &info.status, &owner);
	if (result == 0 && recursive && owner == OWNER_UNDERLYING)
		result = need_none_foreign_beneath(ctx, real);
	if (result < 0)
		return result;

	bool block = S_ISBLK(info.status.st_mode);
	bool is_disk = block && owner == OWNER_OUTSIDE && path_below("/dev", real);
	struct mount_attr attributes = bind_attributes(ctx, block, owner);
	AUTO_FD int tree =
		is_disk ? clone_node(ctx, source, real, &info) : clone_tree(source, recursive);

	result = tree < 0 ? tree : file_info_read(tree, &info);
	if (result < 0)
		return result;

	struct planned_mount planned = { .device = is_disk ? info.status.st_dev : from.device,
					 .inode = info.status.st_ino,
					 .subvolume = info.status.st_dev,
					 .own_filesystem = owner == OWNER_PLUGIN_FS };
	result = need_mount_record(ctx, onto, planned);
	if (result < 0)
		return result;

	CRASH_POINT("broker.checked");
	if (mount_setattr(tree, "", AT_EMPTY_PATH | recursive, &attributes, sizeof attributes) <
		    0 ||
	    move_mount(tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
		return -errno;
	return need_propagation(ctx, tree, onto->path);
}

/* The MS_ flags that restrict a mount. statvfs() would ask the filesystem, so they come from the
 * table; and by number, since its path may lead to another mount by now. */
static int read_restrictions(struct syscall_context *ctx, const struct file_info *mount)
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
	AUTO_MOUNT_TABLE struct mount_table *table = context_read_table(ctx);
	struct mount_place place;
	bool found = false;
	int flags = 0;

	for (size_t i = 0; table && !found && mount_table_entry(table, i, &place); i++)
		found = place.id == mount->mount_id;
	for (size_t i = 0; found && i < ARRAY_SIZE(kinds); i++)
		if (place.layer.attributes & kinds[i].attribute)
			flags |= kinds[i].flag;
	return found ? flags : -EIO;
}

/* What a remount must leave as it is, of the `restrictions` that the mount has. A node that does
 * not open stays so; whether a raw volume is read-only is the plugin's to say. */
static unsigned long flags_to_keep(const struct file_info *mount, bool own, int restrictions)
{
	if (S_ISBLK(mount->status.st_mode))
		return restrictions & MS_NODEV;
	return own ? 0 : restrictions;
}

/* A mount propagates, but a change of its flags does not. Without this, a volume that the plugin
 * has made read-only would be writable where the supervisor, and so the workload, sees it. What is
 * at that path there may be another mount of the same filesystem, so it is checked by itself. */
static int mirror_flags(struct syscall_context *ctx, const char *path,
			const struct file_info *changed, bool own, unsigned long flags)
{
	struct file_info info = { 0 };
	AUTO_FD int copy = open_propagated(ctx, path, changed);

	if (copy < 0)
		return 0;

	int restrictions = file_info_read(copy, &info) ?: read_restrictions(ctx, &info);
	if (restrictions < 0)
		return restrictions;
	return mount_on(ctx, copy, NULL, NULL,
			flags | flags_to_keep(&info, own, restrictions) | MS_BIND);
}

static int remount(struct syscall_context *ctx, int target, const struct location *where,
		   unsigned long flags)
{
	const char *real = where->path;
	struct file_info info = { 0 };

	context_describe(ctx, "a remount of '%.300s'", real);
	int result = need_volume_path(ctx, where) ?: file_info_read(target, &info);
	if (result < 0)
		return result;
	if (!info.mount_root)
		return -EINVAL;

	CRASH_POINT("broker.resolved");
	int restrictions = read_restrictions(ctx, &info);
	if (restrictions < 0)
		return restrictions;

	bool own = context_owns_filesystem(ctx, info.status.st_dev);
	unsigned long kept = flags_to_keep(&info, own, restrictions);

	/* Without MS_BIND it changes the filesystem for everyone who has it mounted. */
	if ((kept & ~flags & MS_RDONLY) || !(flags & MS_BIND))
		result = need_own_filesystem(ctx, info.status.st_dev) ?: need_safe_options(ctx);
	if (result < 0 || (result = need_caller(ctx)) < 0)
		return result;

	flags |= kept | (forced_flags(ctx) & ~(S_ISBLK(info.status.st_mode) ? MS_NODEV : 0UL));
	return mount_on(ctx, target, NULL, NULL, flags)
		       ?: mirror_flags(ctx, real, &info, own, flags);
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

static int working_mount(struct syscall_context *ctx, int parent, int target,
			 const struct location *where, unsigned long flags)
{
	int result =
		need_working_dir(ctx, target, where) ?: perform_new_mount(ctx, target, NULL, flags);
	if (result < 0)
		return result;

	AUTO_FD int made = caller_join(&ctx->caller) ?: open_last_name(parent, where->path);
	ctx->outcome->result.added_mount = true;
	return made < 0 ? made : mark_working_mount(made);
}

static int new_mount(struct syscall_context *ctx, const char *path, unsigned long flags)
{
	AUTO_FD int parent = open_parent(path);
	AUTO_FD int target = open_last_name(parent, path);
	struct location where;

	context_describe(ctx, "a mount of type '%.40s' on '%.300s'", ctx->type, path);

	int result = target < 0 ? target : context_locate(ctx, target, path, &where);
	if (result < 0)
		return result;
	if (context_is_unrooted(ctx, &where))
		return working_mount(ctx, parent, target, &where, flags);

	result = need_volume_path(ctx, &where) ?: perform_new_mount(ctx, target, &where, flags);
	if (result < 0)
		return result;

	AUTO_FD int made = caller_join(&ctx->caller) ?: open_last_name(parent, path);
	if (made >= 0 && context_locate(ctx, made, path, &where) == 0 && !path[where.point_length])
		ctx->outcome->new_device = where.device;
	return need_propagation(ctx, made, path);
}

int perform_mount(struct syscall_context *ctx)
{
	unsigned long flags = ctx->request->data.args[3];
	char real[PATH_MAX];
	struct location where;

	AUTO_FD int target = caller_resolve(&ctx->caller, ctx->target, 0, real);
	if (target < 0)
		return target;

	if ((flags & MS_MGC_MSK) == MS_MGC_VAL)
		flags &= ~(unsigned long)MS_MGC_MSK;
	if (!(flags & (MS_REMOUNT | MS_BIND | PROPAGATION | MS_MOVE)))
		return new_mount(ctx, real, flags);

	int result = context_locate(ctx, target, real, &where);
	if (result < 0)
		return result;
	/* The kernel chooses among these in the same order. */
	if (flags & MS_REMOUNT)
		return remount(ctx, target, &where, flags);
	if (flags & MS_BIND)
		return bind_mount(ctx, target, &where, flags);
	if (flags & PROPAGATION) {
		context_describe(ctx, "a change of propagation at '%.300s'", real);
		return need_volume_path(ctx, &where) ?: mount_on(ctx, target, NULL, NULL, flags);
	}
	context_describe(ctx, "a move of a mount to '%.300s'", real);
	return context_refuse(ctx, "mounts are not moved");
}

/* The sandbox withholds the device of a volume that no call had named when the plugin started. The
 * plugin needs it now, to give it back. */
static void add_device_node(struct syscall_context *ctx, dev_t device)
{
	struct stat node = { .st_mode = S_IFBLK | 0600, .st_rdev = device };
	char name[NAME_MAX + 1];

	if (!major(device) || !device_name(&node, name))
		return;

	AUTO_FD int dev = open_real_path("/dev");
	if (dev >= 0 && faccessat(dev, name, F_OK, AT_SYMLINK_NOFOLLOW) < 0 &&
	    context_owns_filesystem(ctx, device) && context_has_grant(ctx, GRANT_DEVICE, name))
		mknodat(dev, name, node.st_mode, device);
}

/* Its device's number is now free for the next mount, whoever makes that. */
static void report_unmount(struct syscall_context *ctx, int parent, const struct location *where)
{
	AUTO_FD int rest = open_last_name(parent, where->path);
	struct file_info info = { 0 };
	bool last = rest >= 0 && file_info_read(rest, &info) == 0 && !info.mount_root;

	fd_close(&rest);
	ctx->ask(&(struct broker_question){ .kind = last ? BROKER_UNMOUNTED_LAST : BROKER_UNMOUNTED,
					    .where = *where });
}

static int need_volume_mount(struct syscall_context *ctx, const struct location *where, int flags)
{
	/* Force aborts the filesystem's requests, whoever made them. */
	return need_volume_path(ctx, where)
		       ?: flags & MNT_FORCE ? need_own_filesystem(ctx, where->device)
					    : 0;
}

int perform_unmount(struct syscall_context *ctx)
{
	int flags = (int)ctx->request->data.args[1];
	char real[PATH_MAX];
	struct location where;

	AUTO_FD int target = caller_resolve(&ctx->caller, ctx->target,
					    flags & UMOUNT_NOFOLLOW ? O_NOFOLLOW : 0, real);
	if (target < 0)
		return target;
	fd_close(&target);

	AUTO_FD int parent = open_parent(real);
	target = open_last_name(parent, real);

	int result = target < 0 ? target : context_locate(ctx, target, real, &where);
	if (result < 0)
		return result;
	/* Not a refusal: Kubernetes' mount library tries this on a directory in /tmp at start. */
	if (real[where.point_length])
		return -EINVAL;

	context_describe(ctx, "an unmount of '%.300s'", real);
	result = context_is_unrooted(ctx, &where) ? need_working_mount(ctx, target, &where, flags)
						  : need_volume_mount(ctx, &where, flags);
	if (result < 0)
		return result;
	/* A descriptor would keep the mount busy. */
	fd_close(&target);

	add_device_node(ctx, where.device);

	/* umount2() takes what is on top at that name, which may have been mounted since. It is the
	 * plugin's all the same, but MNT_FORCE was not checked for it. */
	CRASH_POINT("broker.checked");
	if (fchdir(parent) < 0 || umount2(path_last_name(real), flags | UMOUNT_NOFOLLOW) < 0)
		return -errno;
	report_unmount(ctx, parent, &where);
	return 0;
}
