/* checkpoint.h: the volume table as records of the store, and back.
 *
 * Each save is one record, whatever the size of the volume table. `flags` are store_append()'s. */
#pragma once

#include "supervisor/state/checkpoint/store.h"
#include "supervisor/state/volume_table.h"

/* Locks the state directory for `volume table`, and sets volume table->store. The caller closes the
 * store. */
int checkpoint_lock(struct volume_table *volumes, const char *state_dir, struct err *e);

/* Fills an empty volume table: from its store if it has one, else without a lock or a change. Logs
 * any damage. */
int checkpoint_load(struct volume_table *volumes, const char *state_dir, struct err *e);

int checkpoint_save_node(struct volume_table *volumes, unsigned flags, struct err *e);
/* A failure leaves volume->unsaved set. */
int checkpoint_save_volume(struct volume_table *volumes, struct volume *volume, unsigned flags,
			   struct err *e);
/* For teardown and bookkeeping, which go on whatever the disk says: a failure is only logged. */
void checkpoint_note_volume(struct volume_table *volumes, struct volume *volume, unsigned flags);
int checkpoint_save_dir(struct volume_table *volumes, const struct made_dir *dir, bool removed,
			unsigned flags, struct err *e);
int checkpoint_save_owned_mount(struct volume_table *volumes, const struct owned_mount *owned_mount,
				bool gone, unsigned flags, struct err *e);
