/* records.h: converts between the volume table and the records of proto/checkpoint.proto. */
#pragma once

#include "supervisor/state/checkpoint/store.h"
#include "supervisor/state/volume_table.h"

/* Each appends one record to `out`, or sets out->failed. */
void record_encode_node(struct wire_buffer *out, const struct volume_table *volumes);
void record_encode_volume(struct wire_buffer *out, const struct volume *volume);
/* The same, or else a VolumeChange against the last save. Notes in the volume what it has saved.
 * Unless `only` is NULL, changes are looked for in that path alone. */
void record_encode_save(struct wire_buffer *out, struct volume *volume, bool only_changes,
			const struct volume_path *only);
/* Has the next VolumeChange list each path that now differs from the last save, even if it changes
 * back. Returns 0 or -1. */
int record_mark_unsaved_paths(struct volume *volume);
/* What must precede each VolumeChange, for the releases that do not know those. */
void record_encode_change_notice(struct wire_buffer *out, const struct volume *volume);
void record_encode_dir(struct wire_buffer *out, const struct made_dir *dir, bool removed);
void record_encode_owned_mount(struct wire_buffer *out, const struct owned_mount *owned_mount,
			       bool gone);

/* Applies one record to the volume table. Checks it first, since its paths are acted on as root. */
store_record_fn record_apply;
