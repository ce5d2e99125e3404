#include "proto/grpc/metadata.h"

#include <string.h>

int grpc_metadata_add(struct grpc_metadata *metadata, const char *name, const char *value)
{
	size_t before = metadata->text.size;

	wire_append(&metadata->text, name, strlen(name) + 1);
	wire_append(&metadata->text, value, strlen(value) + 1);
	if (metadata->text.failed) {
		metadata->text.size = before;
		return -1;
	}
	metadata->count++;
	return 0;
}

int grpc_metadata_copy(struct grpc_metadata *to, const struct grpc_metadata *from)
{
	to->text.failed |= from->text.failed;
	wire_append(&to->text, from->text.data, from->text.size);
	if (to->text.failed)
		return -1;
	to->count += from->count;
	return 0;
}

void grpc_metadata_free(struct grpc_metadata *metadata)
{
	wire_buffer_free(&metadata->text);
	metadata->count = 0;
}

static const char *after(const char *text)
{
	return text + strlen(text) + 1;
}

bool grpc_metadata_next(const struct grpc_metadata *metadata, struct grpc_header *header)
{
	const char *start = (const char *)metadata->text.data;
	size_t offset = header->value ? (size_t)(after(header->value) - start) : 0;

	if (offset >= metadata->text.size)
		return false;
	header->name = start + offset;
	header->value = after(header->name);
	return true;
}

const char *grpc_metadata_get(const struct grpc_metadata *metadata, const char *name)
{
	for (struct grpc_header header = { 0 }; grpc_metadata_next(metadata, &header);)
		if (!strcmp(header.name, name))
			return header.value;
	return NULL;
}

void grpc_metadata_remove(struct grpc_metadata *metadata, const char *name)
{
	char *text = (char *)metadata->text.data;
	size_t kept = 0;

	for (size_t offset = 0, size; offset < metadata->text.size; offset += size) {
		const char *entry = text + offset;

		size = after(after(entry)) - entry;
		if (strcmp(entry, name) != 0) {
			memmove(text + kept, entry, size);
			kept += size;
		} else {
			metadata->count--;
		}
	}
	metadata->text.size = kept;
}
