/* owned_mounts.h: which mounts are a brokered plugin's own.
 *
 * The plugin can rename the directories above any mount, so a mount's path does not prove whose it
 * is. A record does. One is written ahead of each mount that the broker makes, and one for each
 * mount that is under the roots before the plugin first runs brokered.
 *
 * A record is dropped when its mount leaves its mount point, since device numbers are used again.
 * That of a volume's disk, which the kernel tells from a later one, lasts while the volume is up.
 */
#pragma once

#include "policy/broker/call.h"
#include "supervisor/state/checkpoint/writer.h"
#include "supervisor/volume/node.h"

struct owned_mounts;

/* Before the plugin starts. Borrows `node`, whose volume table holds the records. */
struct owned_mounts *owned_mounts_new(struct node *node, struct err *e);
/* Takes NULL. */
void owned_mounts_free(struct owned_mounts *owned);
/* Before a plugin runs that mounts by itself. The next brokered start then records them anew. */
void owned_mounts_forget(struct volume_table *volumes);

/* Lives in its owner, zeroed at first. */
struct review_wait {
	void (*reviewed)(void *arg);
	void *arg;
	bool waiting; /* private, like the rest */
	TAILQ_ENTRY(review_wait) entry;
};

/* If the records are due for a review against the mount table, returns true and calls back after
 * it. No answer for the plugin may rest on them until then. */
bool owned_mounts_await_review(struct owned_mounts *owned, struct review_wait *wait);
/* Harmless on one that has ended or never began. */
void owned_mounts_end_wait(struct owned_mounts *owned, struct review_wait *wait);

mount_owner_fn owned_mounts_owner;
/* Whether that path is at or beneath a root. */
bool owned_mounts_in_root(const struct owned_mounts *owned, const char *path);

/* Records a mount that is about to be made, once `wait` is settled. owned_mounts_finish() must
 * follow. */
struct owned_mount *owned_mounts_begin(struct owned_mounts *owned, const char *point,
				       struct planned_mount planned, struct writer_wait *wait,
				       struct err *e);
/* Also after its worker has died or hung. */
void owned_mounts_finish(struct owned_mounts *owned, struct owned_mount *record,
			 const struct job_result *job);

/* After a brokered unmount. `last` if nothing is mounted there any more. */
void owned_mounts_note_unmount(struct owned_mounts *owned, const char *point, bool last);
