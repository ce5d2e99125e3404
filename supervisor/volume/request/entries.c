#include "supervisor/volume/request/entries.h"

#include <string.h>

void entries_copy(struct wire_buffer *out, uint32_t to, struct wire_span message, uint32_t from)
{
	for (struct wire_span bytes; wire_next_bytes(&message, from, &bytes);)
		wire_put_bytes(out, to, bytes.data, bytes.size);
}

void entries_from_json(struct wire_buffer *out, uint32_t to, json_t *object)
{
	const char *key;
	json_t *value;

	json_object_foreach(object, key, value)
		wire_put_entry(out, to, WIRE_SPAN(key, strlen(key)),
			       WIRE_SPAN(json_string_value(value), json_string_length(value)));
}
