#include "supervisor/tools/package/kubernetes/stream.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/secret.h"
#include "supervisor/tools/package/kubernetes/merge.h"
#include "supervisor/tools/package/kubernetes/print.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define FULL_BUDGET                                                                                \
	((struct yaml_budget){ .nodes = STREAM_MAX_NODES, .text = 2 * STREAM_MAX_BYTES })

static bool has_prefix(const char *text, const char *end, const char *prefix)
{
	return (size_t)(end - text) >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

static void append_utf8(struct wire_buffer *out, uint32_t point)
{
	static const uint8_t first_bits[] = { 0, 0xc0, 0xe0, 0xf0 };
	int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);

	wire_append(out, &(uint8_t){ first_bits[more] | point >> 6 * more }, 1);
	while (more-- > 0)
		wire_append(out, &(uint8_t){ 0x80 | (point >> 6 * more & 0x3f) }, 1);
}

/* 0 unless they are a pair. */
static uint32_t join_surrogates(uint32_t high, uint32_t low)
{
	if (high >> 10 != 0xd800 >> 10 || low >> 10 != 0xdc00 >> 10)
		return 0;
	return 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff));
}

/* PowerShell's ">" writes UTF-16. The bundle has no module for iconv(3). A broken character
 * becomes one that the parser refuses. */
static void append_as_utf8(struct wire_buffer *out, struct wire_span text)
{
	const uint8_t *bytes = text.data;
	bool little = text.size >= 2 && memcmp(bytes, "\xff\xfe", 2) == 0;

	if (!little && (text.size < 2 || memcmp(bytes, "\xfe\xff", 2) != 0)) {
		wire_append(out, bytes, text.size);
		return;
	}
	for (size_t i = 2; i < text.size; i += 2) {
		uint32_t unit = i + 1 < text.size ? bytes[i + little] << 8 | bytes[i + !little] : 0;
		uint32_t low =
			i + 3 < text.size ? bytes[i + 2 + little] << 8 | bytes[i + 2 + !little] : 0;
		uint32_t pair = join_surrogates(unit, low);

		append_utf8(out, pair ?: unit);
		if (pair)
			i += 2;
	}
}

static bool begins_with_brace(const char *text, const char *end)
{
	if (has_prefix(text, end, BYTE_ORDER_MARK))
		text += strlen(BYTE_ORDER_MARK);
	while (text < end && isspace((unsigned char)*text))
		text++;
	return text < end && *text == '{';
}

/* The unit of the \uXXXX at `text`, or 0. */
static uint32_t escaped_unit(const char *text, const char *end)
{
	char digits[5] = "";

	if (end - text < 6 || !has_prefix(text, end, "\\u"))
		return 0;
	memcpy(digits, text + 2, 4);
	return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtoul(digits, NULL, 16) : 0;
}

/* JSON may escape a character as a surrogate pair, which YAML's parser refuses. */
static void append_with_pairs_joined(struct wire_buffer *out, struct wire_span json)
{
	const char *done = (const char *)json.data, *end = done + json.size;

	for (const char *c = done; end - c >= 12; c += *c == '\\' ? 2 : 1) {
		uint32_t point = join_surrogates(escaped_unit(c, end), escaped_unit(c + 6, end));

		if (!point)
			continue;
		wire_append(out, done, c - done);
		append_utf8(out, point);
		done = c + 12;
	}
	wire_append(out, done, end - done);
}

static int take_text(struct wire_buffer *out, struct wire_span bytes)
{
	AUTO_WIRE struct wire_buffer utf8 = { 0 };

	append_as_utf8(&utf8, bytes);

	const char *text = (const char *)utf8.data;
	if (utf8.size > 0 && begins_with_brace(text, text + utf8.size))
		append_with_pairs_joined(out, wire_buffer_span(&utf8));
	else
		wire_append(out, utf8.data, utf8.size);
	return utf8.failed || out->failed ? -1 : 0;
}

/* The next document begins at a line with "---", at a byte order mark, which shows where files
 * were joined, or where one JSON object follows another. Adds the lines that it passes. */
static const char *document_end(const char *text, const char *end, unsigned *line)
{
	bool json = begins_with_brace(text, end);
	char last = 0;

	for (const char *c = text; c < end;) {
		if (!isspace((unsigned char)*c))
			last = *c;
		if (*c++ != '\n')
			continue;
		++*line;
		if ((has_prefix(c, end, "---") && (c + 3 == end || isspace((unsigned char)c[3]))) ||
		    has_prefix(c, end, BYTE_ORDER_MARK) ||
		    (json && last == '}' && has_prefix(c, end, "{")))
			return c;
	}
	return end;
}

/* Doubles the room whenever `count` has reached a power of two. */
static void *with_room(void *items, size_t count, size_t size)
{
	return count & (count - 1) ? items : reallocarray(items, count ? 2 * count : 1, size);
}

/* The items of a typed list, as `kubectl get --raw` prints it, do not repeat their kind. */
static const char *kind_of(const struct yaml_node *node, const char *list_kind)
{
	static const char *const kinds[] = { "DaemonSet", "Deployment", "StatefulSet",
					     "CSIDriver" };

	for (size_t i = 0; i < ARRAY_SIZE(kinds) && !yaml_member(node, "kind"); i++)
		if (strncmp(list_kind, kinds[i], strlen(kinds[i])) == 0 &&
		    strcmp(list_kind + strlen(kinds[i]), "List") == 0)
			return kinds[i];
	return yaml_text_of(node, "kind");
}

static int add_objects(struct manifest_stream *stream, const struct yaml_node *node,
		       const char *list_kind, struct err *e)
{
	const char *kind = kind_of(node, list_kind);

	if (node->kind == YAML_KIND_NULL)
		return 0;
	if (node->kind != YAML_KIND_MAP)
		return yaml_fail(e, node,
				 "this is not a Kubernetes object; give manifests as YAML or JSON");
	if (strlen(kind) >= strlen("List") &&
	    strcmp(strchr(kind, 0) - strlen("List"), "List") == 0) {
		YAML_FOREACH(item, node, "items")
			if (add_objects(stream, item, kind, e) < 0)
				return -1;
		return 0;
	}

	struct stream_object *objects =
		with_room(stream->objects, stream->object_count, sizeof *objects);
	if (!objects)
		return err_nomem(e);
	stream->objects = objects;
	objects[stream->object_count++] = (struct stream_object){ .node = node, .kind = kind };
	return 0;
}

static int add_document(struct manifest_stream *stream, struct stream_document document,
			struct err *e)
{
	struct stream_document *documents =
		with_room(stream->documents, stream->document_count, sizeof *documents);

	if (!documents) {
		yaml_tree_free(document.root);
		return err_nomem(e);
	}
	stream->documents = documents;

	struct stream_document *added = &documents[stream->document_count++];
	*added = document;
	added->first_object = stream->object_count;
	if (add_objects(stream, added->root, "", e) < 0)
		return -1;
	added->object_count = stream->object_count - added->first_object;
	return 0;
}

int manifests_parse(struct manifest_stream *stream, const char *name, struct wire_span bytes,
		    struct err *e)
{
	struct yaml_budget budget = FULL_BUDGET;
	unsigned next_line = 1;

	if (take_text(&stream->text, bytes) < 0)
		return err_nomem(e);
	for (size_t at = 0; at < stream->text.size;) {
		const char *all = (const char *)stream->text.data;
		unsigned line = next_line;
		struct stream_document document = {
			.text = all + at,
			.size = document_end(all + at, all + stream->text.size, &next_line) -
				(all + at),
		};

		if (stream->document_count == STREAM_MAX_DOCUMENTS)
			return err_set(e, ERR_INVALID, 0, "%s: more than the limit of %d documents",
				       name, STREAM_MAX_DOCUMENTS);
		document.root = yaml_tree_parse_foreign(name, line, document.text, document.size,
							&budget, e);
		if (!document.root && (budget.nodes == 0 || budget.text == 0))
			return err_hint(e,
					"with aliases copied, the limits are %d of them and %d MiB",
					STREAM_MAX_NODES, 2 * STREAM_MAX_BYTES >> 20);
		if (!document.root || add_document(stream, document, e) < 0)
			return -1;
		at += document.size;
	}
	return 0;
}

int manifests_read(struct manifest_stream *stream, const char *path, struct err *e)
{
	bool piped = strcmp(path, "-") == 0;
	const char *name = piped ? "standard input" : path;
	AUTO_FD int fd = piped ? -1 : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	size_t size;

	if (!piped && fd < 0)
		return err_set(e, ERR_INVALID, errno, "cannot read '%s'", path);

	AUTO_SECRET char *text = fd_read_all(piped ? STDIN_FILENO : fd, STREAM_MAX_BYTES, &size, e);
	if (!text)
		return err_wrap(e, "%s", name);
	return manifests_parse(stream, name, WIRE_SPAN((const uint8_t *)text, size), e);
}

bool manifests_is_json(const struct manifest_stream *stream)
{
	const struct stream_document *first = stream->documents;

	return first && begins_with_brace(first->text, first->text + first->size);
}

static struct yaml_node *parse_own(const char *name, struct wire_span text, struct err *e)
{
	return yaml_tree_parse_foreign(name, 1, text.data, text.size, &FULL_BUDGET, e);
}

int manifests_set_patch(struct stream_object *object, struct wire_span text, struct err *e)
{
	object->patch = parse_own("the patch", text, e);
	return object->patch ? 0 : -1;
}

/* Returns whether the patches of `patched` change anything in the same objects of `document`. */
static bool edit(const struct stream_document *document, const struct stream_object *objects,
		 const struct stream_object *patched, struct wire_buffer *out)
{
	AUTO_MERGE struct text_merge merge = { .text = document->text, .size = document->size };

	for (size_t i = 0; i < document->object_count; i++)
		if (patched[i].patch)
			merge_patch(&merge, objects[i].node, patched[i].patch);
	merge_write(&merge, out);
	return merge.count > 0;
}

/* Printed anew, a document has no alias and no unusual layout, so its edit is right. */
static int edit_printed(const struct stream_document *document, const struct stream_object *objects,
			struct wire_buffer *out, struct err *e)
{
	const char *newline = merge_newline(document->text, document->size);
	AUTO_WIRE struct wire_buffer printed = { 0 };
	AUTO_STREAM struct manifest_stream plain = { 0 };

	print_block(&printed, document->root, 0, newline);
	print_text(&printed, newline);
	if (printed.failed)
		return err_nomem(e);
	if (manifests_parse(&plain, "as printed", wire_buffer_span(&printed), e) < 0)
		return -1;
	if (plain.document_count != 1 || plain.object_count != document->object_count)
		return err_set(e, ERR_INTERNAL, 0, "it was not printed as it was read");
	edit(plain.documents, plain.objects, objects, out);
	return 0;
}

static int write_document(const struct stream_document *document,
			  const struct stream_object *objects, struct wire_buffer *out,
			  struct err *e)
{
	AUTO_WIRE struct wire_buffer in_place = { 0 }, printed = { 0 };

	if (!edit(document, objects, objects, &in_place)) {
		out->failed |= in_place.failed;
		wire_append(out, document->text, document->size);
		return 0;
	}
	if (edit_printed(document, objects, &printed, e) < 0)
		return -1;
	if (in_place.failed || printed.failed)
		return err_nomem(e);

	AUTO_YAML struct yaml_node *right = parse_own("as edited", wire_buffer_span(&printed), e);
	if (!right)
		return -1;

	AUTO_YAML struct yaml_node *got =
		parse_own("as edited", wire_buffer_span(&in_place), &(struct err){ 0 });
	if (got && merge_same_value(got, right)) {
		wire_append(out, in_place.data, in_place.size);
		return 0;
	}

	/* Printed as a block it would run into the next one, and as JSON it would lose types. */
	if (begins_with_brace(document->text, document->text + document->size))
		return err_set(e, ERR_INVALID, 0,
			       "it is in braces, and has an alias or a tag; give plain JSON, or "
			       "YAML in blocks");

	/* Its "---" stays, and so do the comments above it, which name a chart's template. */
	const char *before = memrchr(document->text, '\n', document->root->start);
	if (before)
		wire_append(out, document->text, before + 1 - document->text);
	else if (out->size > 0)
		print_text(out, "---\n");
	wire_append(out, printed.data, printed.size);
	return 0;
}

int manifests_write(const struct manifest_stream *stream, struct wire_buffer *out, struct err *e)
{
	for (size_t i = 0; i < stream->document_count; i++) {
		const struct stream_document *document = &stream->documents[i];

		if (document->object_count == 0)
			wire_append(out, document->text, document->size);
		else if (write_document(document, &stream->objects[document->first_object], out,
					e) < 0)
			return (err_prepend(e, "cannot rewrite this document"),
				yaml_wrap(e, document->root));
	}
	return out->failed ? err_nomem(e) : 0;
}

void manifests_clear(struct manifest_stream *stream)
{
	for (size_t i = 0; i < stream->object_count; i++)
		yaml_tree_free(stream->objects[i].patch);
	for (size_t i = 0; i < stream->document_count; i++)
		yaml_tree_free(stream->documents[i].root);
	free(stream->objects);
	free(stream->documents);
	wire_buffer_free(&stream->text);
}
