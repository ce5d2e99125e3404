/* entries.h: a map that is on its way into a request: encoded entries, each as field 1. */
#pragma once

#include <jansson.h>

#include "proto/wire.h"

enum {
	ENTRIES_FIELD = 1
};

/* Appends the entries of map `from` in `message` as map `to`. */
void entries_copy(struct wire_buffer *out, uint32_t to, struct wire_span message, uint32_t from);
/* Appends the members of a JSON object whose values are strings. Takes NULL. */
void entries_from_json(struct wire_buffer *out, uint32_t to, json_t *object);
