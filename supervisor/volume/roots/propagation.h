/* propagation.h: checks the roots and makes them fit for use. */
#pragma once

#include "nsutil/mount/table.h"
#include "supervisor/volume/roots/roots.h"

/* Why mounts beneath `root` would not reach the host ("is on a private mount"), or NULL.
 * `on_host` is mntns_is_host(). */
const char *propagation_fault(const struct roots *roots, const struct root *root,
			      const struct mount_table *table, bool on_host);

/* Refuses a layout in which somebody's recursive delete of the state directory or of the socket's
 * directory would reach a volume, or a volume could hide either. `socket` may be NULL. */
int roots_check_layout(const struct roots *roots, const char *state_dir, const char *socket,
		       struct err *e);

/* Checks the target roots if the preset asks for that, then creates every root and makes it
 * shared. With `lenient`, a failed check is only logged. An optional root is left as it is, and one
 * for targets that fails the check is dropped. */
int roots_prepare(struct roots *roots, const struct mntns *ns, bool lenient, struct err *e);
