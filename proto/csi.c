#include "proto/csi.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "nsutil/secret.h"

static void *allocate(void *unused, size_t size)
{
	(void)unused;
	return malloc(size);
}

static void release(void *unused, void *memory)
{
	(void)unused;
	secret_free(memory);
}

ProtobufCAllocator csi_allocator = { .alloc = allocate, .free = release };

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
	return bytes.len == strlen(text) && (!bytes.len || !memcmp(bytes.data, text, bytes.len));
}

ProtobufCBinaryData csi_bytes(const char *text)
{
	return (ProtobufCBinaryData){ .len = text ? strlen(text) : 0, .data = (uint8_t *)text };
}

char *csi_bytes_dup(ProtobufCBinaryData bytes)
{
	if (!bytes.len)
		return strdup("");
	if (memchr(bytes.data, '\0', bytes.len)) {
		errno = EINVAL;
		return NULL;
	}
	return strndup((const char *)bytes.data, bytes.len);
}
