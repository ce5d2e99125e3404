/* metadata.h: the headers or trailers of a call, in their order, duplicates included.
 *
 * Names are lower case, and values are as they travel: those of "-bin" names stay in base64. */
#pragma once

#include <stdbool.h>

#include "proto/wire.h"

/* Start with { 0 }. */
struct grpc_metadata {
	struct wire_buffer text; /* name, NUL, value, NUL, and so on */
	size_t count;
};

struct grpc_header {
	const char *name;
	const char *value;
};

/* These two append. They return -1 if memory has run out, now or in an earlier call. */
int grpc_metadata_add(struct grpc_metadata *metadata, const char *name, const char *value);
int grpc_metadata_copy(struct grpc_metadata *to, const struct grpc_metadata *from);

/* Wipes and frees the entries, and leaves an empty list. */
void grpc_metadata_free(struct grpc_metadata *metadata);

/* The first value of `name`, or NULL. */
const char *grpc_metadata_get(const struct grpc_metadata *metadata, const char *name);
void grpc_metadata_remove(struct grpc_metadata *metadata, const char *name);

/* Steps *header, which starts as { 0 }, to the next entry. False after the last. */
bool grpc_metadata_next(const struct grpc_metadata *metadata, struct grpc_header *header);
