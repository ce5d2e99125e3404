/* statmount.h: describes one mount by its id, whatever the size of the table (Linux 6.8). */
#pragma once

#include "nsutil/mount/view.h"

/* The statx() mask that asks for the id that statmount() takes. */
#define STATX_UNIQUE_MOUNT_ID 0x4000U

/* Counts the layers from the mount `top` down. Returns -1 if the kernel cannot tell. */
int statmount_stack(uint64_t top, struct mount_stack *stack);
