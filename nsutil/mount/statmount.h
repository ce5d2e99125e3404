/* statmount.h: describes one mount by its id, whatever the size of the table (Linux 6.8). */
#pragma once

#include <limits.h>

#include "nsutil/mount/view.h"

/* The statx() mask that asks for the id that statmount() takes. */
#define STATX_UNIQUE_MOUNT_ID 0x4000U

/* That id for the mount at `name`, or with "" for `dir` itself. A later mount has a higher one. 0
 * if the kernel cannot tell. */
uint64_t statmount_unique_id(int dir, const char *name);
/* Counts the layers from the mount `top` down. Returns -1 if the kernel cannot tell. */
int statmount_stack(uint64_t top, struct mount_stack *stack);
/* Where the mount is now, and the device that the mount table gives for it. Likewise. */
int statmount_point(uint64_t id, char point[PATH_MAX], dev_t *device);
