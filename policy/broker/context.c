#include "policy/broker/context.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nsutil/device.h"
#include "nsutil/fault.h"
#include "nsutil/path.h"
#include "nsutil/text.h"

enum {
	CLAIM_RETRIES = 3,
	CLAIM_PAUSE_MS = 20
};

int context_leave_caller(struct syscall_context *ctx)
{
	return enter_namespace(ctx->worker_ns, ctx->worker_root);
}

static int refuse(struct syscall_context *ctx, const char *reason, const char *remedy)
{
	snprintf(ctx->outcome->refusal, sizeof ctx->outcome->refusal, "%s: %s%s", ctx->action,
		 reason, remedy);
	return -EPERM;
}

int context_refuse(struct syscall_context *ctx, const char *fmt, ...)
{
	char reason[256];
	va_list args;

	va_start(args, fmt);
	vsnprintf(reason, sizeof reason, fmt, args);
	va_end(args);
	return refuse(ctx, reason, "; no line of a profile allows that");
}

static struct broker_answer ask(struct syscall_context *ctx, const struct broker_question *question)
{
	struct broker_answer answer =
		ctx->abandoned ? (struct broker_answer){ .abandon = true } : ctx->ask(question);

	ctx->abandoned = answer.abandon;
	return answer;
}

bool context_caller_waits(struct syscall_context *ctx)
{
	return ask(ctx, &(struct broker_question){ .kind = BROKER_CALLER }).waits;
}

int need_caller(struct syscall_context *ctx)
{
	context_caller_waits(ctx);
	return ctx->abandoned ? -ESRCH : 0;
}

enum mount_owner context_mount_owner(struct syscall_context *ctx, const struct location *where)
{
	return ask(ctx, &(struct broker_question){ .kind = BROKER_OWNER, .where = *where }).owner;
}

bool context_is_unrooted(struct syscall_context *ctx, const struct location *where)
{
	struct broker_answer answer =
		ask(ctx, &(struct broker_question){ .kind = BROKER_OWNER, .where = *where });

	return !answer.abandon && answer.owner == OWNER_OUTSIDE && !answer.in_root;
}

int refuse_owner(struct syscall_context *ctx, enum mount_owner owner)
{
	if (owner == OWNER_OUTSIDE)
		return context_refuse(ctx, NO_NAMED_PATH);
	return context_refuse(
		ctx, "a mount there was neither made for it nor there at its first brokered start");
}

int need_volume_path(struct syscall_context *ctx, const struct location *where)
{
	enum mount_owner owner = context_mount_owner(ctx, where);

	return owner < OWNER_UNDERLYING ? refuse_owner(ctx, owner) : 0;
}

int need_mount_record(struct syscall_context *ctx, const struct location *where,
		      struct planned_mount planned)
{
	struct broker_answer answer =
		ask(ctx, &(struct broker_question){ BROKER_MOUNTING, *where, planned });

	return answer.owner < OWNER_UNDERLYING ? refuse_owner(ctx, answer.owner) : -answer.error;
}

bool context_has_grant(struct syscall_context *ctx, enum grant_kind kind, const char *thing)
{
	bool granted = grants_allow(&ctx->request->grants, kind, thing);

	if (granted && ctx->request->learning)
		grants_add(&ctx->outcome->used, kind, thing);
	return granted;
}

int refuse_ungranted(struct syscall_context *ctx, const char *reason, enum grant_kind kind,
		     const char *thing)
{
	char quoted[400], line[512];

	snprintf(line, sizeof line, "'broker: {%s: [{allow: %s, reason: WHY}]}'", grant_keys[kind],
		 text_quote_yaml(quoted, sizeof quoted, thing));
	return refuse(ctx, reason, line);
}

int need_grant(struct syscall_context *ctx, enum grant_kind kind, const char *thing)
{
	if (context_has_grant(ctx, kind, thing) ||
	    (ctx->request->learning && grants_add(&ctx->outcome->used, kind, thing)))
		return 0;
	return refuse_ungranted(ctx, "to allow it, add ", kind, thing);
}

struct mount_table *context_read_table(const struct syscall_context *ctx)
{
	struct mntns here = MNTNS_CLOSED;
	struct err ignored;

	here.proc_fd = ctx->caller.proc_fd;
	return mount_table_read(&here, &ignored);
}

static enum mount_owner ask_owner(void *arg, const struct location *where)
{
	return context_mount_owner(arg, where);
}

int need_none_foreign_beneath(struct syscall_context *ctx, const char *path)
{
	struct owner_lookup owners = { &ctx->request->grants, ask_owner, ctx };
	AUTO_MOUNT_TABLE struct mount_table *table = context_read_table(ctx);
	struct mount_place mount;

	if (!table)
		return -EIO;
	for (size_t i = 0; mount_table_entry(table, i, &mount); i++)
		if (path_below(path, mount.point) &&
		    mount_owner(&owners, &mount) < OWNER_PLUGIN_MOUNT)
			return refuse_owner(ctx, OWNER_FOREIGN);
	return 0;
}

bool context_owns_filesystem(struct syscall_context *ctx, dev_t filesystem)
{
	struct owner_lookup owners = { &ctx->request->grants, ask_owner, ctx };
	AUTO_MOUNT_TABLE struct mount_table *table = context_read_table(ctx);
	bool owns = table && fs_owner(&owners, table, filesystem) == FS_OWNER_PLUGIN;

	return owns && !ctx->abandoned;
}

int need_own_filesystem(struct syscall_context *ctx, dev_t filesystem)
{
	if (context_owns_filesystem(ctx, filesystem))
		return 0;
	return context_refuse(ctx, "that filesystem is the host's, not one of its volumes");
}

int need_device(struct syscall_context *ctx, const struct stat *node)
{
	char name[NAME_MAX + 1];

	if (!device_name(node, name))
		return context_refuse(ctx, "/sys knows no device %u:%u", major(node->st_rdev),
				      minor(node->st_rdev));
	return need_grant(ctx, GRANT_DEVICE, name);
}

int need_free_device(struct syscall_context *ctx, int fd, const struct stat *node)
{
	char link[32];

	snprintf(link, sizeof link, "self/fd/%d", fd);

	int error = device_try_claim(ctx->caller.proc_fd, link);
	if (!error || (error == EBUSY && context_owns_filesystem(ctx, node->st_rdev)))
		return 0;
	/* Another worker may have claimed it only to test it. */
	for (int tries = 0; error == EBUSY && tries < CLAIM_RETRIES; tries++) {
		CRASH_POINT("broker.device_busy");
		usleep(CLAIM_PAUSE_MS * 1000);
		error = device_try_claim(ctx->caller.proc_fd, link);
	}
	if (!error)
		return 0;
	/* Such as a node that the sandbox has disabled, or that the plugin has put in a volume. */
	if (error != EBUSY)
		return context_refuse(ctx, "that node does not open (%s)", strerror(error));
	return context_refuse(ctx, "the host has mounted or claimed that device");
}

int file_info_read(int fd, struct file_info *info)
{
	const int flags = AT_EMPTY_PATH | AT_STATX_DONT_SYNC;
	struct statx status;

	/* Another user's FUSE mount answers only a request for nothing. */
	if (statx(fd, "", flags, STATX_TYPE | STATX_INO, &status) < 0 &&
	    statx(fd, "", flags, 0, &status) < 0)
		return -errno;
	*info = (struct file_info){
		.status.st_dev = makedev(status.stx_dev_major, status.stx_dev_minor),
		.status.st_rdev = makedev(status.stx_rdev_major, status.stx_rdev_minor),
		.status.st_ino = status.stx_mask & STATX_INO ? status.stx_ino : 0,
		.status.st_mode = status.stx_mask & STATX_TYPE ? status.stx_mode : 0,
		.mount_id = (int)status.stx_mnt_id,
		.mount_root = status.stx_attributes & STATX_ATTR_MOUNT_ROOT,
	};
	return 0;
}
