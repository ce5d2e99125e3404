/* wire.h: reads and edits encoded protobuf messages, keeping every other byte as it was.
 *
 * A round trip through generated code reorders unknown fields; these functions do not. Pure, but
 * for allocation. Groups, which proto3 lacks, count as malformed. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Borrowed bytes. */
struct wire_span {
	const uint8_t *data;
	size_t size;
};

#define WIRE_SPAN(data, size) ((struct wire_span){ (const uint8_t *)(data), (size) })

bool wire_span_equal(struct wire_span a, struct wire_span b);
/* False if `text` is NULL. */
bool wire_span_is(struct wire_span span, const char *text);

enum wire_type {
	WIRE_VARINT = 0,
	WIRE_FIXED64 = 1,
	WIRE_BYTES = 2, /* also strings, messages and map entries */
	WIRE_FIXED32 = 5
};

struct wire_field {
	uint32_t number;
	enum wire_type type;
	uint64_t varint;        /* of WIRE_VARINT */
	struct wire_span value; /* of the other types */
	struct wire_span raw;   /* the whole field, with its tag */
};

/* Takes the first field off *rest. Returns 1, 0 at the end, or -1 if it is malformed. */
int wire_next(struct wire_span *rest, struct wire_field *field);
/* Takes fields off up to the next with that number that holds bytes. False at the end, or if one is
 * malformed. */
bool wire_next_bytes(struct wire_span *rest, uint32_t number, struct wire_span *value);

/* The key and value of a map entry; an absent one is empty. Returns -1 if it is malformed. */
int wire_entry(struct wire_span entry, struct wire_span *key, struct wire_span *value);

/* The last length-delimited field with this number, as a decoder would take it; else empty. */
struct wire_span wire_find(struct wire_span message, uint32_t number);

/* Growing bytes; start with { 0 }. Once memory has run out `failed` is set and appending does
 * nothing, so one check at the end is enough. Nothing appended may lie in the buffer itself. */
struct wire_buffer {
	uint8_t *data;
	size_t size;
	size_t capacity;
	bool failed;
};

/* Wipes and frees the bytes, and leaves an empty buffer. */
void wire_buffer_free(struct wire_buffer *buffer);

/* Frees the buffer when it leaves scope. Initialise it where it is declared. */
#define AUTO_WIRE __attribute__((cleanup(wire_buffer_free)))

static inline struct wire_span wire_buffer_span(const struct wire_buffer *buffer)
{
	return WIRE_SPAN(buffer->data, buffer->size);
}

/* Replaces the content with a copy of `bytes`, with no room to spare. Returns 0 or -1. */
int wire_buffer_set(struct wire_buffer *buffer, struct wire_span bytes);

/* Appends bytes as they are. */
void wire_append(struct wire_buffer *out, const void *data, size_t size);
/* Appends the fields of a message of generated code. */
void wire_append_message(struct wire_buffer *out, const ProtobufCMessage *message);

/* Each appends one field. */
void wire_put_varint(struct wire_buffer *out, uint32_t number, uint64_t value);
void wire_put_bytes(struct wire_buffer *out, uint32_t number, const void *data, size_t size);
void wire_put_entry(struct wire_buffer *out, uint32_t number, struct wire_span key,
		    struct wire_span value);

/* The editors append an edited copy of `message` to `out`. They return 0, or -1 if the message is
 * malformed or out->failed is set; `out` then holds a part. */

/* Leaves out the fields with this number, and none for 0. */
int wire_drop_field(struct wire_buffer *out, struct wire_span message, uint32_t number);

/* Leaves out the entries of map `number` for which `drop` is true. */
typedef bool wire_entry_fn(struct wire_span key, struct wire_span value, void *arg);
int wire_drop_entries(struct wire_buffer *out, struct wire_span message, uint32_t number,
		      wire_entry_fn *drop, void *arg);

/* Replaces the content of each nested message `number` with what `edit` appends to the empty
 * buffer that it is given. `edit` returns 0 or -1, and may itself use an editor. */
typedef int wire_edit_fn(struct wire_buffer *out, struct wire_span nested, void *arg);
int wire_rewrite(struct wire_buffer *out, struct wire_span message, uint32_t number,
		 wire_edit_fn *edit, void *arg);
