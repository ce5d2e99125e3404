#include "proto/wire.h"

#include <stdlib.h>
#include <string.h>

#include "nsutil/secret.h"

enum {
	VARINT_MAX_SIZE = 10,
	FIELD_NUMBER_MAX = (1 << 29) - 1,
	ENTRY_KEY = 1,
	ENTRY_VALUE = 2,
	FIRST_CAPACITY = 256
};

bool wire_span_equal(struct wire_span a, struct wire_span b)
{
	return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

bool wire_span_is(struct wire_span span, const char *text)
{
	return text && wire_span_equal(span, WIRE_SPAN(text, strlen(text)));
}

static bool take(struct wire_span *rest, uint64_t size, struct wire_span *taken)
{
	if (size > rest->size)
		return false;
	*taken = WIRE_SPAN(rest->data, size);
	*rest = WIRE_SPAN(rest->data + size, rest->size - size);
	return true;
}

static bool take_varint(struct wire_span *rest, uint64_t *value)
{
	struct wire_span byte;

	*value = 0;
	for (unsigned shift = 0; take(rest, 1, &byte); shift += 7) {
		if (shift == 63 && *byte.data > 1)
			return false;
		*value |= (uint64_t)(*byte.data & 0x7f) << shift;
		if (!(*byte.data & 0x80))
			return true;
	}
	return false;
}

static bool take_value(struct wire_span *rest, struct wire_field *field)
{
	uint64_t size;

	switch (field->type) {
	case WIRE_VARINT:
		return take_varint(rest, &field->varint);
	case WIRE_FIXED64:
		return take(rest, sizeof(uint64_t), &field->value);
	case WIRE_BYTES:
		return take_varint(rest, &size) && take(rest, size, &field->value);
	case WIRE_FIXED32:
		return take(rest, sizeof(uint32_t), &field->value);
	}
	return false;
}

int wire_next(struct wire_span *rest, struct wire_field *field)
{
	struct wire_span after = *rest;
	uint64_t tag;

	if (!rest->size)
		return 0;
	if (!take_varint(&after, &tag) || tag >> 3 == 0 || tag >> 3 > FIELD_NUMBER_MAX)
		return -1;
	*field = (struct wire_field){ .number = tag >> 3, .type = tag & 7 };
	if (!take_value(&after, field))
		return -1;
	field->raw = WIRE_SPAN(rest->data, rest->size - after.size);
	*rest = after;
	return 1;
}

bool wire_next_bytes(struct wire_span *rest, uint32_t number, struct wire_span *value)
{
	struct wire_field field;

	while (wire_next(rest, &field) > 0)
		if (field.number == number && field.type == WIRE_BYTES) {
			*value = field.value;
			return true;
		}
	return false;
}

int wire_entry(struct wire_span entry, struct wire_span *key, struct wire_span *value)
{
	struct wire_field field;
	int found;

	*key = *value = WIRE_SPAN("", 0);
	while ((found = wire_next(&entry, &field)) > 0) {
		if (field.type == WIRE_BYTES && field.number == ENTRY_KEY)
			*key = field.value;
		if (field.type == WIRE_BYTES && field.number == ENTRY_VALUE)
			*value = field.value;
	}
	return found;
}

void wire_buffer_free(struct wire_buffer *buffer)
{
	secret_free(buffer->data);
	*buffer = (struct wire_buffer){ 0 };
}

/* Adds `size` bytes for the caller to fill. NULL if there are none. */
static uint8_t *extend(struct wire_buffer *out, size_t size)
{
	if (size > SIZE_MAX / 4 - out->size)
		out->failed = true;
	if (out->failed || !size)
		return NULL;

	if (size > out->capacity - out->size) {
		size_t capacity = out->capacity ? 2 * out->capacity : FIRST_CAPACITY;
		if (capacity < out->size + size)
			capacity = out->size + size;

		uint8_t *grown = secret_realloc(out->data, capacity);
		if (!grown) {
			out->failed = true;
			return NULL;
		}
		out->data = grown;
		out->capacity = capacity;
	}
	out->size += size;
	return out->data + out->size - size;
}

void wire_append(struct wire_buffer *out, const void *data, size_t size)
{
	uint8_t *room = extend(out, size);

	if (room)
		memcpy(room, data, size);
}

void wire_append_message(struct wire_buffer *out, const ProtobufCMessage *message)
{
	uint8_t *room = extend(out, protobuf_c_message_get_packed_size(message));

	if (room)
		protobuf_c_message_pack(message, room);
}

static void append_varint(struct wire_buffer *out, uint64_t value)
{
	uint8_t bytes[VARINT_MAX_SIZE];
	size_t size = 0;

	for (; value >= 0x80; value >>= 7)
		bytes[size++] = (value & 0x7f) | 0x80;
	bytes[size++] = value;
	wire_append(out, bytes, size);
}

void wire_put_varint(struct wire_buffer *out, uint32_t number, uint64_t value)
{
	append_varint(out, (uint64_t)number << 3 | WIRE_VARINT);
	append_varint(out, value);
}

void wire_put_bytes(struct wire_buffer *out, uint32_t number, const void *data, size_t size)
{
	append_varint(out, (uint64_t)number << 3 | WIRE_BYTES);
	append_varint(out, size);
	wire_append(out, data, size);
}

static void put_nested(struct wire_buffer *out, uint32_t number, const struct wire_buffer *nested)
{
	out->failed |= nested->failed;
	wire_put_bytes(out, number, nested->data, nested->size);
}

void wire_put_entry(struct wire_buffer *out, uint32_t number, struct wire_span key,
		    struct wire_span value)
{
	AUTO_WIRE struct wire_buffer entry = { 0 };

	wire_put_bytes(&entry, ENTRY_KEY, key.data, key.size);
	wire_put_bytes(&entry, ENTRY_VALUE, value.data, value.size);
	put_nested(out, number, &entry);
}

int wire_drop_field(struct wire_buffer *out, struct wire_span message, uint32_t number)
{
	struct wire_field field;
	int found;

	while ((found = wire_next(&message, &field)) > 0)
		if (field.number != number)
			wire_append(out, field.raw.data, field.raw.size);
	return out->failed ? -1 : found;
}

/* Copies fields up to the next nested message `number`, and takes that as wire_next() does. */
static int copy_until(struct wire_buffer *out, struct wire_span *rest, uint32_t number,
		      struct wire_field *field)
{
	int found;

	while ((found = wire_next(rest, field)) > 0 &&
	       (field->number != number || field->type != WIRE_BYTES))
		wire_append(out, field->raw.data, field->raw.size);
	return out->failed ? -1 : found;
}

int wire_drop_entries(struct wire_buffer *out, struct wire_span message, uint32_t number,
		      wire_entry_fn *drop, void *arg)
{
	struct wire_field field;
	int found;

	while ((found = copy_until(out, &message, number, &field)) > 0) {
		struct wire_span key, value;

		if (wire_entry(field.value, &key, &value) < 0)
			return -1;
		if (!drop(key, value, arg))
			wire_append(out, field.raw.data, field.raw.size);
	}
	return found;
}

int wire_rewrite(struct wire_buffer *out, struct wire_span message, uint32_t number,
		 wire_edit_fn *edit, void *arg)
{
	struct wire_field field;
	int found;

	while ((found = copy_until(out, &message, number, &field)) > 0) {
		AUTO_WIRE struct wire_buffer nested = { 0 };

		if (edit(&nested, field.value, arg) < 0) {
			out->failed |= nested.failed;
			return -1;
		}
		put_nested(out, number, &nested);
	}
	return found;
}

struct wire_span wire_find(struct wire_span message, uint32_t number)
{
	struct wire_span found = WIRE_SPAN("", 0);

	while (wire_next_bytes(&message, number, &found))
		continue;
	/* A more lenient decoder might find a later one. */
	return message.size > 0 ? WIRE_SPAN("", 0) : found;
}

int wire_buffer_set(struct wire_buffer *buffer, struct wire_span bytes)
{
	struct wire_buffer copy = { .size = bytes.size, .capacity = bytes.size };

	if (bytes.size > 0) {
		copy.data = malloc(bytes.size);
		if (!copy.data)
			return -1;
		memcpy(copy.data, bytes.data, bytes.size);
	}
	wire_buffer_free(buffer);
	*buffer = copy;
	return 0;
}
