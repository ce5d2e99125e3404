/* unknown_mounts.h: mounts beneath the roots that no path accounts for.
 *
 * Roots are shared with other drivers, so a mount is taken for this plugin's only on evidence. */
#pragma once

#include <jansson.h>

#include "nsutil/mount/table.h"
#include "supervisor/volume/node.h"

/* Adopts those that kubelet has labelled with this driver's name and, after damage to the
 * checkpoint, those that show just what one known volume's mounts show. With a broker,
 * labels are read only once after the checkpoint was made or found damaged. */
void unknown_mounts_adopt(struct node *node, const struct mount_table *table);

/* Appends this plugin's orphans to a JSON array: such mounts, and directories left behind. */
void unknown_mounts_list(const struct node *node, const struct mount_table *table, json_t *orphans);
