/* owned_mounts.h: which mounts are a brokered plugin's own.
 *
 * The plugin can rename the directories above any mount, so neither a mount's place nor the record
 * of what a call left in a path proves anything. An owned mount does. One is written ahead of each
 * mount that the broker makes, and one for each mount that is under the roots before the plugin
 * first runs brokered. It lapses when its mount leaves its place, since device numbers are used
 * again; but for a volume's disk, which the kernel tells from a later one, only when the volume is
 * down.
 */
#pragma once

#include "policy/broker/call.h"
#include "supervisor/volume/node.h"

struct owned_mounts;

/* Before the plugin starts. Borrows `node`, whose volume table holds the owned mounts themselves.
 */
struct owned_mounts *owned_mounts_new(struct node *node, struct err *e);
/* Takes NULL. */
void owned_mounts_free(struct owned_mounts *owned_mounts);
/* Before a plugin runs that mounts by itself. The next brokered start then draws them up anew. */
void owned_mounts_renounce(struct volume_table *volumes);

spot_judge owned_mounts_judge;

/* Writes down a mount that is about to be made. One of the next two functions must follow. */
struct owned_mount *owned_mounts_announce(struct owned_mounts *owned_mounts, const char *point,
					  struct coming_mount coming, struct err *e);
void owned_mounts_conclude(struct owned_mounts *owned_mounts, struct owned_mount *owned_mount,
			   const struct broker_outcome *outcome);
/* Its worker has died, or `hangs`. */
void owned_mounts_conclude_blindly(struct owned_mounts *owned_mounts,
				   struct owned_mount *owned_mount, bool hangs);

/* After a brokered unmount. `vacated` if nothing is mounted there any more. */
void owned_mounts_note_unmount(struct owned_mounts *owned_mounts, const char *point, bool vacated);
