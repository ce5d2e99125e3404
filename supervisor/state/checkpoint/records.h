/* records.h: converts between the volume table and the records of proto/checkpoint.proto. */
#pragma once

#include "supervisor/state/checkpoint/store.h"
#include "supervisor/state/volume_table.h"

/* Each appends one record to `out`, or sets out->failed. */
void record_encode_node(struct wire_buffer *out, const struct volume_table *volumes);
void record_encode_volume(struct wire_buffer *out, const struct volume *volume);
void record_encode_dir(struct wire_buffer *out, const struct made_dir *dir, bool removed);
void record_encode_owned_mount(struct wire_buffer *out, const struct owned_mount *owned_mount,
			       bool gone);

/* Applies one record to the volume table. Checks it first, since its paths are acted on as root. */
store_record_fn record_apply;
