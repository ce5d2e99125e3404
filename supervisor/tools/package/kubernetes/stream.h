/* stream.h: a stream of Kubernetes manifests, read as kubectl reads it and written back whole.
 *
 * It takes YAML documents, JSON objects one after another, and lists of either, in UTF-8 or UTF-16.
 * What is written is UTF-8, and but for the patches the very bytes that were read. Only if a patch
 * meets an alias or an unusual layout is that one document printed anew. Start with { 0 }. */
#pragma once

#include "nsutil/yaml.h"
#include "proto/wire.h"

enum {
	STREAM_MAX_BYTES = 32 << 20,
	STREAM_MAX_DOCUMENTS = 20000,
	STREAM_MAX_NODES = 2000000
};

struct stream_document {
	const char *text; /* with its "---" */
	size_t size;
	struct yaml_node *root;
	size_t first_object, object_count;
};

struct stream_object {
	const struct yaml_node *node;
	const char *kind;
	struct yaml_node *patch; /* as merge.h takes it, or NULL; the stream frees it */
};

struct manifest_stream {
	struct wire_buffer text;
	struct stream_document *documents;
	struct stream_object *objects; /* those inside lists too */
	size_t document_count, object_count;
};

/* `path` may be "-" for standard input. A fault in the text is ERR_INVALID. */
int manifests_read(struct manifest_stream *stream, const char *path, struct err *e);
int manifests_parse(struct manifest_stream *stream, const char *name, struct wire_span text,
		    struct err *e);

/* Gives an object the patch that `text` holds. */
int manifests_set_patch(struct stream_object *object, struct wire_span text, struct err *e);
int manifests_write(const struct manifest_stream *stream, struct wire_buffer *out, struct err *e);
/* Whether kubectl takes it for JSON. */
bool manifests_is_json(const struct manifest_stream *stream);

void manifests_clear(struct manifest_stream *stream);
#define AUTO_STREAM __attribute__((cleanup(manifests_clear)))
