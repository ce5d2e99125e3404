#include "nsutil/mount/statmount.h"

#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* The kernel's ABI, spelled out because older headers lack it. */
#ifndef SYS_statmount
#define SYS_statmount (SYS_mount_setattr + 15)
#endif

enum {
	WANT_SUPERBLOCK = 0x1,
	WANT_MOUNT = 0x2,
	WANT_ROOT = 0x8,
	WANT_POINT = 0x10,
	WANT_FS_TYPE = 0x20,
	WANT_OPTIONS = 0x80, /* Linux 6.11 */
	WANT_SOURCE = 0x200, /* Linux 6.13 */
	NEEDED = WANT_SUPERBLOCK | WANT_MOUNT | WANT_ROOT | WANT_POINT | WANT_FS_TYPE
};

struct statmount_request {
	uint32_t size, spare;
	uint64_t id, mask;
};

struct statmount_reply {
	uint32_t size, options;
	uint64_t mask;
	uint32_t major, minor;
	uint64_t magic;
	uint32_t superblock_flags, fs_type;
	uint64_t id, parent_id;
	uint32_t old_id, old_parent_id;
	uint64_t attributes, propagation, peer_group, master, propagate_from;
	uint32_t root, point;
	uint64_t namespace_id;
	uint32_t fs_subtype, source;
	uint64_t spare[48];
	char strings[3 * PATH_MAX];
};

_Static_assert(offsetof(struct statmount_reply, strings) == 512, "the layout of struct statmount");

static int ask(uint64_t id, struct statmount_reply *reply)
{
	struct statmount_request request = { .size = sizeof request,
					     .id = id,
					     .mask = NEEDED | WANT_SOURCE | WANT_OPTIONS };

	if (syscall(SYS_statmount, &request, reply, sizeof *reply, 0) < 0)
		return -1;
	return (reply->mask & NEEDED) == NEEDED ? 0 : -1;
}

uint64_t statmount_unique_id(int dir, const char *name)
{
	struct statx status;

	if (statx(dir, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_STATX_DONT_SYNC,
		  STATX_UNIQUE_MOUNT_ID, &status) < 0)
		return 0;
	return status.stx_mask & STATX_UNIQUE_MOUNT_ID ? status.stx_mnt_id : 0;
}

int statmount_point(uint64_t id, char point[PATH_MAX], dev_t *device)
{
	struct statmount_reply reply;

	if (ask(id, &reply) < 0)
		return -1;
	*device = makedev(reply.major, reply.minor);
	return snprintf(point, PATH_MAX, "%s", reply.strings + reply.point) < PATH_MAX ? 0 : -1;
}

int statmount_stack(uint64_t top, struct mount_stack *stack)
{
	struct statmount_reply replies[2], *upper = &replies[0], *lower = &replies[1];

	if (ask(top, upper) < 0)
		return -1;
	for (;;) {
		struct mount_layer layer = { .device = makedev(upper->major, upper->minor),
					     .attributes = upper->attributes,
					     .fs_read_only = upper->superblock_flags & MS_RDONLY,
					     .read_only = upper->attributes & MOUNT_ATTR_RDONLY };

		if (!(upper->mask & WANT_SOURCE) &&
		    mount_directory_is_in_source(upper->strings + upper->fs_type))
			return -1;
		mount_layer_describe(
			&layer, upper->strings + upper->fs_type,
			upper->mask & WANT_SOURCE ? upper->strings + upper->source : "",
			upper->strings + upper->root,
			upper->mask & WANT_OPTIONS ? upper->strings + upper->options : "");
		if (!mount_stack_add(stack, &layer) || upper->parent_id == upper->id)
			return 0;
		if (ask(upper->parent_id, lower) < 0)
			return -1;
		if (strcmp(upper->strings + upper->point, lower->strings + lower->point) != 0)
			return 0;

		struct statmount_reply *spent = upper;
		upper = lower;
		lower = spent;
	}
}
