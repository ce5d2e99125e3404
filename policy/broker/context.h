/* context.h: one system call while it is checked and performed. Private to the broker.
 *
 * Functions return 0 or more, or minus the errno that the caller is to get. A need_...() that
 * refuses has written the reason for the log. */
#pragma once

#include <stdio.h>
#include <sys/stat.h>

#include "policy/broker/call.h"
#include "policy/broker/caller.h"

#define NO_NAMED_PATH "that is not at or beneath a path that a call to it has named"

struct syscall_context {
	const struct broker_request *request;
	struct broker_outcome *outcome;
	broker_ask *ask;
	bool abandoned;
	struct caller caller;
	int worker_ns, worker_root; /* where this process was before the call */
	int node_root; /* the filesystem that was made to hold a device's node, or -1 */

	/* The copied arguments. Options may hold secrets. */
	char source[PATH_MAX], target[PATH_MAX], type[PATH_MAX], options[PATH_MAX];
	char action[400]; /* the call, for the log */
};

int perform_mount(struct syscall_context *ctx);
/* The mount is recorded at `where`, unless that is NULL. */
int perform_new_mount(struct syscall_context *ctx, int target, const struct location *where,
		      unsigned long flags);
int perform_unmount(struct syscall_context *ctx);
int perform_ioctl(struct syscall_context *ctx);

/* mount(2) on a descriptor, with the copied options. */
int mount_on(struct syscall_context *ctx, int target, const char *source, const char *type,
	     unsigned long flags);
/* MS_NOSUID and MS_NODEV, less what the profile grants. */
unsigned long forced_flags(struct syscall_context *ctx);
int need_safe_options(struct syscall_context *ctx);

int context_leave_caller(struct syscall_context *ctx);
/* The mounts as the caller sees them, or NULL. */
struct mount_table *context_read_table(const struct syscall_context *ctx);

#define context_describe(ctx, ...) snprintf((ctx)->action, sizeof(ctx)->action, __VA_ARGS__)
/* For what no profile can allow. Returns -EPERM. */
int context_refuse(struct syscall_context *ctx, const char *fmt, ...) PRINTF_LIKE(2, 3);

/* Finds the mount under `fd`, which was opened by `path`. */
int context_locate(struct syscall_context *ctx, int fd, const char *path, struct location *where);
enum mount_owner context_mount_owner(struct syscall_context *ctx, const struct location *where);
bool context_owns_filesystem(struct syscall_context *ctx, dev_t filesystem);
/* Whether the profile has that grant. Refuses nothing. */
bool context_has_grant(struct syscall_context *ctx, enum grant_kind kind, const char *thing);

/* False also once a signal has taken the caller out of this call, which it may yet repeat. */
bool context_caller_waits(struct syscall_context *ctx);
/* Fails if the caller has gone. */
int need_caller(struct syscall_context *ctx);
/* It must be in a volume path, and on nobody else's mount. */
int need_volume_path(struct syscall_context *ctx, const struct location *where);
/* The same, as the last step before a mount, which the supervisor then records. */
int need_mount_record(struct syscall_context *ctx, const struct location *where,
		      struct planned_mount planned);
/* No mount that is somebody else's may lie beneath that path. */
int need_none_foreign_beneath(struct syscall_context *ctx, const char *path);
int refuse_owner(struct syscall_context *ctx, enum mount_owner owner);
/* Ends the reason with the line of a profile that grants that thing. Returns -EPERM. */
int refuse_ungranted(struct syscall_context *ctx, const char *reason, enum grant_kind kind,
		     const char *thing);
int need_grant(struct syscall_context *ctx, enum grant_kind kind, const char *thing);
int need_own_filesystem(struct syscall_context *ctx, dev_t filesystem);
/* The profile must grant the device of this node. */
int need_device(struct syscall_context *ctx, const struct stat *node);
/* The block device, open as `fd`, must be unclaimed or hold a filesystem of the plugin's. */
int need_free_device(struct syscall_context *ctx, int fd, const struct stat *node);

/* Whether it lies outside every volume path and every root, so that only a working directory can
 * allow a mount there. */
bool context_is_unrooted(struct syscall_context *ctx, const struct location *where);
/* `target` must be an empty directory beneath a working directory, and on the same mount. */
int need_working_dir(struct syscall_context *ctx, int target, const struct location *where);
int mark_working_mount(int mount);
/* It must lie beneath a working directory, and have been marked. */
int need_working_mount(struct syscall_context *ctx, int mount, const struct location *where,
		       int flags);

/* What can be known of a file without a request to its filesystem. */
struct file_info {
	struct stat status; /* st_dev; st_ino, st_mode and st_rdev are 0 if they cannot be had */
	int mount_id;
	bool mount_root;
};
int file_info_read(int fd, struct file_info *info);
