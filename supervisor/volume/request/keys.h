/* keys.h: a volume's own `nssup.*` settings, which travel in its parameters and its context, and
 * which the plugin never sees. Pure. */
#pragma once

#include "nsutil/own/spec.h"
#include "proto/wire.h"

#define KEY_FS_TYPE "nssup.fs-type"
#define KEY_MOUNT_FLAG "nssup.mount-flag"

/* For wire_drop_entries(): whether the key is one of ours, in any letter case. */
wire_entry_fn keys_is_ours;

/* Appends our entries of map `from` in `message` as map `to`. */
void keys_copy(struct wire_buffer *out, uint32_t to, struct wire_span message, uint32_t from);

/* Whether a key, ours or not, has that name in any letter case. */
bool keys_is_named(struct wire_span key, const char *name);

/* The value of that key of ours in map `field`, without a final newline; empty if it has none. */
struct wire_span keys_find(struct wire_span message, uint32_t field, const char *name);

/* Overrides the parts of *spec for which map `field` has a key. An unknown key of ours,
 * or a bad value for ownership, is ERR_INVALID and names the key. An empty value counts as unset.
 */
int keys_parse(struct ownership_spec *spec, struct wire_span message, uint32_t field,
	       struct err *e);
/* What `nssup.heal` says, in a map that keys_parse() has taken. */
bool keys_want_keeper(struct wire_span message, uint32_t field, bool otherwise);
