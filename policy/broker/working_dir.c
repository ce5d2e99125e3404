/* Mounts in a working directory, where a controller has its share mounted for a moment.
 *
 * They need not propagate, so the supervisor may never see them and can keep no record. Each is
 * made unbindable instead: that mark lasts as long as the mount, and does not propagate. So a mount
 * that has it in the supervisor's namespace too was marked by somebody else. */
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>

#include "nsutil/dir.h"
#include "nsutil/fd.h"
#include "nsutil/path.h"
#include "policy/broker/context.h"

/* The deepest working directory that `path` lies beneath, or NULL. */
static const char *find_working_dir(const struct grants *grants, const char *path)
{
	const char *found = NULL;

	GRANTS_FOREACH(dir, grants, GRANT_WORKING_DIR) {
		const char *below = path_below(dir, path);

		if (below && *below && (!found || path_below(found, dir)))
			found = dir;
	}
	return found;
}

int need_working_dir(struct syscall_context *ctx, int target, const struct location *where)
{
	const char *dir = find_working_dir(&ctx->request->grants, where->path);
	char parent[PATH_MAX];

	snprintf(parent, sizeof parent, "%.*s",
		 (int)path_parent_length(where->path, strlen(where->path)), where->path);
	if (!parent[0])
		return refuse_owner(ctx, OWNER_OUTSIDE);
	if (!dir && !ctx->request->learning)
		return refuse_ungranted(ctx, NO_NAMED_PATH "; if its controller works there, add ",
					GRANT_WORKING_DIR, parent);
	if (dir && where->point_length > strlen(dir))
		return context_refuse(ctx,
				      "another mount lies between it and the working directory");
	/* If the mount propagates, it must not hide the host's files, or nssup's own. */
	if (dir_is_empty(target, ".") != 1)
		return context_refuse(ctx, "that is not an empty directory");
	return need_grant(ctx, GRANT_WORKING_DIR, dir ?: parent);
}

int mark_working_mount(int mount)
{
	struct mount_attr mark = { .propagation = MS_UNBINDABLE };

	return (int)result_or_errno(mount_setattr(mount, "", AT_EMPTY_PATH, &mark, sizeof mark));
}

/* Whether the filesystem of `mount` has another mount, which is marked or else is not. */
static bool has_other_mount(const struct mount_table *table, const struct mount_place *mount,
			    bool marked)
{
	struct mount_place other;

	for (size_t i = 0; mount_table_entry(table, i, &other); i++)
		if (other.id != mount->id && other.layer.device == mount->layer.device &&
		    other.unbindable == marked)
			return true;
	return false;
}

int need_working_mount(struct syscall_context *ctx, int mount, const struct location *where,
		       int flags)
{
	if (!ctx->request->learning && !find_working_dir(&ctx->request->grants, where->path))
		return refuse_owner(ctx, OWNER_OUTSIDE);

	int id = fd_mount_id(ctx->caller.proc_fd, mount);
	AUTO_MOUNT_TABLE struct mount_table *table = context_read_table(ctx);
	AUTO_MOUNT_TABLE struct mount_table *outside =
		context_leave_caller(ctx) == 0 ? context_read_table(ctx) : NULL;
	struct mount_place place;

	int result = caller_join(&ctx->caller);
	if (result < 0)
		return result;
	if (!table || !outside || !mount_table_find_id(table, id, &place) || !place.unbindable ||
	    has_other_mount(outside, &place, true))
		return context_refuse(ctx, "that mount was not made for it");
	/* Force aborts the requests of every mount of one NFS export. */
	if ((flags & MNT_FORCE) && has_other_mount(table, &place, false))
		return need_own_filesystem(ctx, where->device);
	return need_caller(ctx);
}
