/* mounts.h: mounts that stay in this namespace, even when they are made on a shared mount. Private
 * to the sandbox. Paths are clean. */
#pragma once

#include <stdint.h>

#include "policy/sandbox/sandbox.h"

/* Return a mount that is attached nowhere, private, and has the MOUNT_ATTR_... in `attributes`.
 * The clone is of `path` itself if that is a symlink; `flags` is 0 or AT_RECURSIVE. */
int sandbox_clone(int dir, const char *path, unsigned flags, uint64_t attributes, struct err *e);
int sandbox_tmpfs(uint64_t attributes, struct err *e);

/* Attaches `mount` on `path`, which lies on a private mount. Takes -1 for a mount that could not be
 * made, and closes any other. */
int sandbox_attach(int mount, int dir, const char *path, struct err *e);
/* The same, wherever `path` lies. */
int sandbox_overmount(const struct mount_table *table, int mount, const char *path, struct err *e);

/* Sets attributes of the mount at `path`, and with AT_RECURSIVE of those beneath it, and makes them
 * private. */
int sandbox_restrict(int dir, const char *path, unsigned flags, uint64_t attributes, struct err *e);

/* Whether an entry of the table is on top at its mount point. */
bool sandbox_is_visible(const struct mount_table *table, const struct mount_place *mount);

/* The steps of sandbox_enter(). */
int sandbox_devices(const struct sandbox *sandbox, const struct mount_table *table, struct err *e);
int sandbox_files(const struct sandbox *sandbox, const struct mount_table *table, struct err *e);
