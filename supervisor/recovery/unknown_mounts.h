/* unknown_mounts.h: mounts beneath the roots that no path accounts for.
 *
 * Roots are shared with other drivers, so a mount is taken for this plugin's only on evidence. */
#pragma once

#include "nsutil/mount/table.h"
#include "supervisor/volume/node.h"

/* Adopts those that kubelet has labelled with this driver's name and, after damage to the
 * checkpoint, those that show just what one known volume's mounts show. With a broker,
 * labels are read only once after the checkpoint was made or found damaged. */
void unknown_mounts_adopt(struct node *node, const struct mount_table *table);

/* Tells of each of this plugin's orphans: such mounts, and directories left behind. `volume` is
 * NULL if it is not known. */
typedef void orphan_fn(void *arg, bool is_mount, const char *path, const char *volume);
void unknown_mounts_list(const struct node *node, const struct mount_table *table, orphan_fn *tell,
			 void *arg);
