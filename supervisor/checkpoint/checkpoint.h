/* checkpoint.h: the ledger as records of the store, and back.
 *
 * Each save is one record, whatever the size of the ledger. `flags` are store_append()'s. */
#pragma once

#include "supervisor/checkpoint/store.h"
#include "supervisor/ledger/ledger.h"

/* Locks the state directory for `ledger`, and sets ledger->store. The caller closes the store. */
int checkpoint_lock(struct ledger *ledger, const char *state_dir, struct err *e);

/* Fills an empty ledger: from its store if it has one, else without a lock or a change. Logs any
 * damage. */
int checkpoint_load(struct ledger *ledger, const char *state_dir, struct err *e);

int checkpoint_save_node(struct ledger *ledger, unsigned flags, struct err *e);
/* A failure leaves volume->unsaved set. */
int checkpoint_save_volume(struct ledger *ledger, struct volume *volume, unsigned flags,
			   struct err *e);
/* For teardown and bookkeeping, which go on whatever the disk says: a failure is only logged. */
void checkpoint_note_volume(struct ledger *ledger, struct volume *volume, unsigned flags);
int checkpoint_save_dir(struct ledger *ledger, const struct made_dir *dir, bool removed,
			unsigned flags, struct err *e);
int checkpoint_save_deed(struct ledger *ledger, const struct deed *deed, bool gone, unsigned flags,
			 struct err *e);
