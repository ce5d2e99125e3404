/* device.h: what the kernel tells of a device, mostly through sysfs. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* Opens /sys. Returns -1 unless it is sysfs: in a plain directory the plugin could name devices. */
int device_open_sysfs(void);

/* The kernel's name for the device of a node, such as "loop0". False if sysfs has none. */
bool device_name(const struct stat *node, char name[NAME_MAX + 1]);

/* Reads a "dev" file of sysfs. 0 if that fails. */
dev_t device_read_number(const char *path);

/* A number that changes whenever another disk, or a loop device's other file, takes that device.
 * 0 if there is none. */
uint64_t device_sequence(dev_t device);

/* Claims the block device at `path` for a moment. Returns 0, or an errno: EBUSY if it is claimed by
 * a mount in any namespace, swap, device-mapper, or one of those on a partition of it. */
int device_try_claim(int dir, const char *path);
