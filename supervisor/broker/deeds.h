/* deeds.h: which mounts are a brokered plugin's own.
 *
 * The plugin can rename the directories above any mount, so neither a mount's place nor the record
 * of what a call left in a site proves anything. A deed does. One is written ahead of each mount
 * that the broker makes, and one for each mount that is under the roots before the plugin first
 * runs brokered. It lapses when its mount leaves its place, since device numbers are used again;
 * but for a volume's disk, which the kernel tells from a later one, only when the volume is down.
 */
#pragma once

#include "policy/broker/call.h"
#include "supervisor/volume/node.h"

struct deeds;

/* Before the plugin starts. Borrows `node`, whose ledger holds the deeds themselves. */
struct deeds *deeds_new(struct node *node, struct err *e);
/* Takes NULL. */
void deeds_free(struct deeds *deeds);
/* Before a plugin runs that mounts by itself. The next brokered start then draws them up anew. */
void deeds_renounce(struct ledger *ledger);

spot_judge deeds_judge;

/* Writes down a mount that is about to be made. One of the next two functions must follow. */
struct deed *deeds_announce(struct deeds *deeds, const char *point, struct coming_mount coming,
			    struct err *e);
void deeds_conclude(struct deeds *deeds, struct deed *deed, const struct broker_outcome *outcome);
/* Its worker has died, or `hangs`. */
void deeds_conclude_blindly(struct deeds *deeds, struct deed *deed, bool hangs);

/* After a brokered unmount. `vacated` if nothing is mounted there any more. */
void deeds_note_unmount(struct deeds *deeds, const char *point, bool vacated);
