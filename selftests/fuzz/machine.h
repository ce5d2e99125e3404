/* machine.h: a pretended machine for the mount broker, made of plain files in the scratch
 * directory, which is its "/".
 *
 * Paths are resolved by the real kernel, but never lead out. The calls that would mount, or change
 * the process, only tell the target what they were asked to do. */
#pragma once

#include "selftests/fuzz/harness.h"

#define MACHINE_VOLUME "/volume"
#define MACHINE_FOREIGN "/volume/foreign" /* somebody else's mount */
#define MACHINE_DATA "/data"
#define MACHINE_MEMORY "proc/7/mem" /* the caller's, as a file */

enum {
	MACHINE_CALLER = 7
};

/* Returns its /proc. */
int machine_start(void);

/* The target defines these. Paths are real ones; `device` is the kernel's name for the node that
 * `source` leads to, or NULL. */
void on_mount(const char *device, const char *target, const char *type, unsigned long flags,
	      const char *options);
void on_bind(const char *source, const char *target, uint64_t attributes);
void on_unmount(const char *target, int flags);
void on_ioctl(const char *file, unsigned long request);
