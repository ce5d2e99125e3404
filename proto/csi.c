#include "proto/csi.h"

#include <stdlib.h>
#include <string.h>

#include "nsutil/secret.h"

enum {
	MALLOC_OVERHEAD = 32
};

static void *allocate(void *arg, size_t size)
{
	size_t *spent = arg;

	*spent += size + MALLOC_OVERHEAD;
	return *spent > CSI_DECODING_LIMIT ? NULL : malloc(size);
}

static void release(void *unused, void *memory)
{
	(void)unused;
	secret_free(memory);
}

/* protobuf-c takes tags that are too large, and cuts them to fit. It would then see fields that
 * wire_next() never reaches. No type of csi.proto holds itself, which bounds the depth. */
static bool is_sound(const ProtobufCMessageDescriptor *type, struct wire_span message)
{
	struct wire_field field;
	int found;

	while ((found = wire_next(&message, &field)) > 0) {
		const ProtobufCFieldDescriptor *known =
			protobuf_c_message_descriptor_get_field(type, field.number);

		if (known && known->type == PROTOBUF_C_TYPE_MESSAGE && field.type == WIRE_BYTES &&
		    !is_sound(known->descriptor, field.value))
			return false;
	}
	return found == 0;
}

void *csi_unpack(const ProtobufCMessageDescriptor *type, struct wire_span message, struct err *e)
{
	size_t spent = 0;
	ProtobufCAllocator allocator = { allocate, release, &spent };
	void *decoded = NULL;

	if (is_sound(type, message))
		decoded = protobuf_c_message_unpack(type, &allocator, message.size, message.data);
	if (spent > CSI_DECODING_LIMIT) {
		csi_free(decoded);
		return err_set_null(e, ERR_INVALID, 0,
				    "it has too many fields for the limit of %d MiB",
				    CSI_DECODING_LIMIT >> 20);
	}
	return decoded ?: err_set_null(e, ERR_INVALID, 0, "it is malformed");
}

void csi_free(void *decoded)
{
	protobuf_c_message_free_unpacked(decoded, &(ProtobufCAllocator){ .free = release });
}

int csi_access_mode(const Csi__V1__VolumeCapability *capability)
{
	return capability && capability->access_mode ? (int)capability->access_mode->mode
						     : CSI_MODE(UNKNOWN);
}

bool csi_mode_is_read_only(int mode)
{
	return mode == CSI_MODE(SINGLE_NODE_READER_ONLY) ||
	       mode == CSI_MODE(MULTI_NODE_READER_ONLY);
}

void csi_merge(struct wire_buffer *out, struct wire_span message, uint32_t number)
{
	for (struct wire_span bytes; wire_next_bytes(&message, number, &bytes);)
		wire_append(out, bytes.data, bytes.size);
}

const ProtobufCBinaryData *csi_map_get(Csi__V1__Entry *const *entries, size_t count,
				       const char *key)
{
	while (count--)
		if (csi_bytes_equal(entries[count]->key, key))
			return &entries[count]->value;
	return NULL;
}

bool csi_bytes_equal(ProtobufCBinaryData bytes, const char *text)
{
	return wire_span_is(WIRE_SPAN(bytes.data, bytes.len), text);
}

ProtobufCBinaryData csi_bytes(const char *text)
{
	return (ProtobufCBinaryData){ .len = text ? strlen(text) : 0, .data = (uint8_t *)text };
}
