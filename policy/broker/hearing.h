/* hearing.h: one call while it is judged. Private to the broker.
 *
 * Functions return 0 or more, or minus the errno that the caller is to get. A need_...() that
 * refuses has written the reason for the log. */
#pragma once

#include <sys/stat.h>

#include "policy/broker/call.h"
#include "policy/broker/caller.h"

struct hearing {
	const struct broker_request *request;
	struct broker_outcome *outcome;
	broker_ask *ask;
	bool abandoned;
	struct caller caller;
	int home_ns, home_root; /* where this process was before the call */
	int node_root;          /* the filesystem that was made to hold a device's node, or -1 */

	/* The copied arguments. Options may hold secrets. */
	char source[PATH_MAX], target[PATH_MAX], type[PATH_MAX], options[PATH_MAX];
	char action[400]; /* the call, for the log */
};

int perform_mount(struct hearing *h);
int perform_new_mount(struct hearing *h, int target, const struct spot *spot, unsigned long flags);
int perform_unmount(struct hearing *h);
int perform_ioctl(struct hearing *h);

/* mount(2) on a descriptor, with the copied options. */
int mount_on(struct hearing *h, int target, const char *source, const char *type,
	     unsigned long flags);
/* MS_NOSUID and MS_NODEV, less what the profile grants. */
unsigned long forced_flags(struct hearing *h);
int need_safe_options(struct hearing *h);

int hearing_go_home(struct hearing *h);
/* The mounts as the caller sees them, or NULL. */
struct mount_table *hearing_read_table(const struct hearing *h);

void hearing_describe(struct hearing *h, const char *fmt, ...) PRINTF_LIKE(2, 3);
/* For what no profile can allow. Returns -EPERM. */
int hearing_refuse(struct hearing *h, const char *fmt, ...) PRINTF_LIKE(2, 3);

/* Finds the mount under `fd`, which was opened by `path`. */
int hearing_locate(struct hearing *h, int fd, const char *path, struct spot *spot);
enum standing hearing_standing(struct hearing *h, const struct spot *spot);
bool hearing_owns_filesystem(struct hearing *h, dev_t filesystem);
/* Whether the profile has that grant. Refuses nothing. */
bool hearing_has_grant(struct hearing *h, enum grant_kind kind, const char *thing);

/* False also once a signal has taken the caller out of this call, which it may yet repeat. */
bool hearing_caller_waits(struct hearing *h);
/* Fails if the caller has gone. */
int need_caller(struct hearing *h);
/* It must be in a path, and on nobody else's mount. */
int need_vpath(struct hearing *h, const struct spot *spot);
/* The same, as the last step before a mount, which the supervisor then writes down. */
int need_owned_mount(struct hearing *h, const struct spot *spot, struct coming_mount coming);
/* No mount that is somebody else's may lie beneath that path. */
int need_none_foreign_beneath(struct hearing *h, const char *path);
int refuse_standing(struct hearing *h, enum standing standing);
int need_grant(struct hearing *h, enum grant_kind kind, const char *thing);
int need_own_filesystem(struct hearing *h, dev_t filesystem);
/* The profile must grant the device of this node. */
int need_device(struct hearing *h, const struct stat *node);
/* The block device, open as `fd`, must be unclaimed or hold a filesystem of the plugin's. */
int need_free_device(struct hearing *h, int fd, const struct stat *node);

/* What can be known of a file without a word to its filesystem. */
struct glance {
	struct stat status; /* st_dev; st_ino, st_mode and st_rdev are 0 if they cannot be had */
	int mount_id;
	bool mount_root;
};
int glance_at(int fd, struct glance *glance);
