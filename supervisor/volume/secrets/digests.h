/* digests.h: gives each record of the volume table the digest of its secrets.
 *
 * Digests are computed one at a time, off the event loop. All of one state directory have the same
 * salt, so the same secrets cost one digest however many volumes have them. */
#pragma once

#include "supervisor/volume/op.h"

/* For a node whose checkpoint has been loaded. */
struct digests *digests_new(struct node *node, struct err *e);
/* Takes NULL. */
void digests_free(struct digests *digests);

/* Notes that the record's secrets are now map `field` of `message`. Its digest follows, and is then
 * recorded. Returns -1 if memory has run out. */
int digests_update(struct digests *digests, struct volume *volume, struct secrets_record *record,
		   struct wire_span message, uint32_t field);
/* A step that waits for the record's digest if that is being computed, but never for its turn. */
int digests_await(struct op *op, const struct secrets_record *record);

/* A step that sets op->secrets_digest to that of `entries`, which must outlast it. */
int digests_compute_for(struct op *op, struct wire_span entries);
/* For before the event loop runs. Not `known` if no record has a digest to compare it with. */
struct secrets_digest digests_compute_now(struct digests *digests, struct wire_span entries);
