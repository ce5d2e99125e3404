/* records.h: converts between the ledger and the records of proto/checkpoint.proto. */
#pragma once

#include "supervisor/checkpoint/store.h"
#include "supervisor/ledger/ledger.h"

/* Each appends one record to `out`, or sets out->failed. */
void record_encode_node(struct wire_buffer *out, const struct ledger *ledger);
void record_encode_volume(struct wire_buffer *out, const struct volume *volume);
void record_encode_dir(struct wire_buffer *out, const struct made_dir *dir, bool removed);
void record_encode_deed(struct wire_buffer *out, const struct deed *deed, bool gone);

/* Applies one record to the ledger. Checks it first, since its paths are acted on as root. */
store_record_fn record_apply;
