/* mount(2) of a filesystem: its type, its options and its device. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/path.h"
#include "nsutil/text.h"
#include "policy/broker/context.h"

/* The source of any other type must be a block device. That rules out the types which take paths
 * as options, such as overlay, and those which show the kernel's own state, such as proc. */
static const char *const deviceless_types[] = { "tmpfs",  "ramfs",    "fuse", "nfs",
						"nfs4",   "cifs",     "smb3", "ceph",
						"lustre", "virtiofs", NULL };

/* The first option that begins with `prefix`. The kernel splits at a comma inside quotes too, and
 * libmount does not, so with libmount an option could hide there. */
static const char *find_option(const char *options, const char *prefix)
{
	for (const char *at = options; (at = strstr(at, prefix)); at++)
		if (at == options || at[-1] == ',')
			return at;
	return NULL;
}

int need_safe_options(struct syscall_context *ctx)
{
	static const char *const unsafe[] = {
		"journal_dev=", "journal_path=", "logdev=",      "rtdev=",
		"device=",      "source=",       "errors=panic", "fatal_errors=panic",
		"onerror=panic"
	};

	for (size_t i = 0; i < ARRAY_SIZE(unsafe); i++)
		if (find_option(ctx->options, unsafe[i]))
			return context_refuse(ctx, "the option '%s' reaches beyond the volume",
					      unsafe[i]);
	return 0;
}

/* An image's superblock can ask for errors=panic too. Any option overrides that. */
static int override_error_behaviour(struct syscall_context *ctx, const char *type)
{
	char rewritten[PATH_MAX];

	if (strcmp(type, "ext2") != 0 && strcmp(type, "ext3") != 0 && strcmp(type, "ext4") != 0)
		return 0;
	if (snprintf(rewritten, sizeof rewritten, "errors=remount-ro,%s", ctx->options) >=
	    (int)sizeof rewritten)
		return -EINVAL;
	memcpy(ctx->options, rewritten, sizeof rewritten);
	return 0;
}

unsigned long forced_flags(struct syscall_context *ctx)
{
	return (context_has_grant(ctx, GRANT_FLAG, "suid") ? 0 : MS_NOSUID) |
	       (context_has_grant(ctx, GRANT_FLAG, "dev") ? 0 : MS_NODEV);
}

/* Copies the caller's /dev/fuse descriptor, and puts the copy's number in the options. */
static int borrow_fuse_device(struct syscall_context *ctx)
{
	const char *option = find_option(ctx->options, "fd=");
	char rewritten[PATH_MAX], *end;

	if (!option)
		return -EINVAL;

	long number = strtol(option + strlen("fd="), &end, 10);
	if (end == option + strlen("fd=") || number < 0 || number > INT_MAX ||
	    (*end && *end != ',') || find_option(end, "fd="))
		return -EINVAL;

	AUTO_FD int device = caller_copy_fd(&ctx->caller, (int)number);
	if (device < 0)
		return device == -EBADF ? -EINVAL : device;
	if (snprintf(rewritten, sizeof rewritten, "%.*sfd=%d%s", (int)(option - ctx->options),
		     ctx->options, device, end) >= (int)sizeof rewritten)
		return -EINVAL;
	memcpy(ctx->options, rewritten, sizeof rewritten);
	return fd_take(&device);
}

/* The kernel looks the device up by name, and shows that name in the mount table. So the name must
 * be the real one, and yet out of the caller's reach: this process takes as its root an empty
 * filesystem that nobody else can see, and makes the node there. */
static int isolate_node(const char *path, dev_t device)
{
	struct err e;
	AUTO_FD int context = fsopen("tmpfs", FSOPEN_CLOEXEC);

	if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return -errno;

	AUTO_FD int root = fsmount(context, FSMOUNT_CLOEXEC, 0);
	if (root < 0 || fchdir(root) < 0 || chroot(".") < 0)
		return -errno;
	if (path_make_dirs(path, path_parent_length(path, strlen(path)), 0, 0700, &e) < 0)
		return -(e.sys ?: EIO);
	return mknod(path, S_IFBLK | 0600, device) < 0 ? -errno : fd_take(&root);
}

/* Leaves in ctx->source the name to mount. Returns a descriptor to hold until that is done. */
static int prepare_device(struct syscall_context *ctx, dev_t *device)
{
	struct file_info info = { 0 };
	char real[PATH_MAX], clean[PATH_MAX];
	struct err ignored;

	AUTO_FD int node = caller_resolve(&ctx->caller, ctx->source, 0, real);
	int result = node < 0 ? node : file_info_read(node, &info);
	if (result < 0)
		return result;
	if (!S_ISBLK(info.status.st_mode))
		return context_refuse(ctx, "that type is mounted only from a block device");

	result = need_device(ctx, &info.status) ?: need_free_device(ctx, node, &info.status);
	if (result < 0)
		return result;

	bool keep = path_clean(clean, ctx->source, strlen(ctx->source), &ignored) == 0 &&
		    path_below("/dev", clean) && !path_below("/dev/fd", clean);
	*device = info.status.st_rdev;
	memcpy(ctx->source, keep ? clean : real, PATH_MAX);
	return isolate_node(ctx->source, info.status.st_rdev);
}

int perform_new_mount(struct syscall_context *ctx, int target, const struct location *where,
		      unsigned long flags)
{
	struct planned_mount planned = { .own_filesystem = true };
	AUTO_FD int fuse = -1;
	char type[64];

	snprintf(type, sizeof type, "%.*s", (int)strcspn(ctx->type, "."), ctx->type);
	if (!type[0])
		return -EINVAL;

	int result = need_grant(ctx, GRANT_FILESYSTEM, type) ?: need_safe_options(ctx) ?: override_error_behaviour(ctx, type);
	if (result < 0)
		return result;
	if ((strcmp(type, "fuse") == 0 || strcmp(type, "fuseblk") == 0) &&
	    (fuse = borrow_fuse_device(ctx)) < 0)
		return fuse;
	if (!text_is_among(type, deviceless_types) &&
	    (ctx->node_root = prepare_device(ctx, &planned.device)) < 0)
		return fd_take(&ctx->node_root);
	/* Its mounts do not show the number of its device. */
	if (strcmp(type, "btrfs") == 0) {
		planned.disk = planned.device;
		planned.device = 0;
	}

	return (where ? need_mount_record(ctx, where, planned) : need_caller(ctx))
		       ?: mount_on(ctx, target, ctx->request->data.args[0] ? ctx->source : NULL,
				   ctx->type, flags | forced_flags(ctx));
}
