/* redact.h: takes secrets, and mount flags that may hold one, out of what a plugin says, before it
 * is logged or kept. Plugins quote whole mount commands in their errors. Pure. */
#pragma once

#include "supervisor/state/volume_table.h"

/* `masked` starts as a copy of `original`. Searching the original finds secrets that overlap. */
struct redaction {
	const char *original;
	char *masked;
};

/* Each overwrites what it finds with '*'. */
void redact_map(struct redaction text, struct wire_span message, uint32_t field);
/* `message` is a request that goes up. */
void redact_request(struct redaction text, enum level level, struct wire_span message);
void redact_expand(struct redaction text, struct wire_span message);
/* Everything that the volume table holds for the volume. */
void redact_volume(struct redaction text, const struct volume *volume);
