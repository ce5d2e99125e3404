#include "nsutil/yaml.h"

#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>
#include <yaml.h>

#include "nsutil/fd.h"
#include "nsutil/secret.h"
#include "nsutil/text.h"

#define NO_BREAK_SPACE "\xc2\xa0"

enum {
	MAX_ANCHORS = 256,
	MAX_TAG_DIRECTIVES = 16
};

struct anchor {
	char *name;
	struct yaml_node *node; /* a copy */
};

struct reader {
	yaml_parser_t parser;
	yaml_event_t event;
	const char *file;
	const unsigned char *data;
	size_t size, offset;
	struct yaml_budget left;
	bool foreign;
	unsigned lines_before;
	yaml_mark_t cursor; /* its index counts bytes, where libyaml's counts characters */
	struct anchor anchors[MAX_ANCHORS];
	size_t anchor_count;
	struct err *e;
};

/* libyaml has no allocator hook, but the shared library calls these two through the dynamic
 * linker, so its scratch copies of a secret get wiped too. Weak: a static libyaml keeps its own. */
void *yaml_realloc(void *memory, size_t size);
void yaml_free(void *memory);

__attribute__((weak)) void *yaml_realloc(void *memory, size_t size)
{
	return secret_realloc(memory, size ? size : 1);
}

__attribute__((weak)) void yaml_free(void *memory)
{
	secret_free(memory);
}

static int refuse_at(struct reader *r, size_t line, const char *problem)
{
	return err_set(r->e, ERR_INVALID, 0, "%s:%zu: %s", r->file, r->lines_before + line,
		       problem);
}

static int refuse(struct reader *r, const char *problem)
{
	return refuse_at(r, r->event.start_mark.line + 1, problem);
}

static bool too_many_directives(const yaml_parser_t *parser)
{
	return parser->tag_directives.top - parser->tag_directives.start > MAX_TAG_DIRECTIVES;
}

static int feed_parser(void *context, unsigned char *buffer, size_t room, size_t *length)
{
	struct reader *r = context;

	*length = r->size - r->offset < room ? r->size - r->offset : room;
	memcpy(buffer, r->data + r->offset, *length);
	r->offset += *length;
	/* libyaml takes quadratic time over directives, before it yields any event. */
	return !too_many_directives(&r->parser);
}

/* libyaml's own messages are constant strings, so they cannot give away a value. */
static int parser_failure(struct reader *r)
{
	const yaml_parser_t *parser = &r->parser;

	if (parser->error == YAML_MEMORY_ERROR)
		return err_nomem(r->e);
	if (too_many_directives(parser))
		return refuse_at(r, parser->mark.line + 1, "too many %TAG directives");
	if (parser->error == YAML_READER_ERROR) {
		size_t line = 1;

		for (size_t i = 0; i < parser->problem_offset && i < r->size; i++)
			line += r->data[i] == '\n';
		refuse_at(r, line, parser->problem);
		return err_hint(r->e, "save the file as UTF-8 text");
	}
	refuse_at(r, parser->problem_mark.line + 1, parser->problem);
	if (parser->context)
		err_append(r->e, "%s from line %zu", parser->context,
			   r->lines_before + parser->context_mark.line + 1);

	int next = parser->buffer.pointer < parser->buffer.last ? *parser->buffer.pointer : 0;
	if (next == '\t')
		err_append(r->e, "indent with spaces, not tabs");
	else if (next == '`' || next == '@' || next == '%')
		err_append(r->e, "text that starts with `, @ or %% must be quoted");
	else if (memmem(r->data, r->size, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)))
		err_append(r->e,
			   "the file has no-break spaces, which YAML does not take for spaces");
	return -1;
}

static int next_event(struct reader *r)
{
	yaml_event_delete(&r->event);
	return yaml_parser_parse(&r->parser, &r->event) ? 0 : parser_failure(r);
}

/* Marks come in the order of the text, so this reads it once in all. */
static size_t offset_of(struct reader *r, yaml_mark_t mark)
{
	yaml_mark_t *at = &r->cursor;

	while (r->foreign && at->index < r->size &&
	       (at->line < mark.line || (at->line == mark.line && at->column < mark.column))) {
		const char *text = (const char *)r->data + at->index;
		size_t left = r->size - at->index, length = text_utf8_length(text, left) ?: 1;
		uint32_t point = text_code_point(text, length);

		at->index += length + (left > 1 && memcmp(text, "\r\n", 2) == 0);
		if (point == '\n' || point == '\r' || point == 0x85 || point == 0x2028 ||
		    point == 0x2029)
			*at = (yaml_mark_t){ .index = at->index, .line = at->line + 1 };
		else if (point != 0xfeff || at->index != length)
			at->column++;
	}
	return at->index;
}

static void refuse_size(struct reader *r, const char *problem, int limit, const char *unit)
{
	refuse(r, problem);
	/* The budget of foreign documents is their reader's to explain. */
	if (!r->foreign)
		err_append(r->e, "the limit is %d%s, with aliases copied", limit, unit);
}

static int new_node(struct reader *r, enum yaml_kind kind, int depth, struct yaml_node **node)
{
	int max_depth = r->foreign ? YAML_MAX_FOREIGN_DEPTH : YAML_MAX_DEPTH;

	if (depth > max_depth) {
		refuse(r, "nested too deeply");
		return err_hint(r->e, "the limit is %d levels", max_depth);
	}
	if (r->left.nodes == 0) {
		refuse_size(r, "too many keys and values", YAML_MAX_NODES, "");
		return -1;
	}
	r->left.nodes--;
	*node = malloc(sizeof **node);
	if (!*node)
		return err_nomem(r->e);
	**node = (struct yaml_node){ .kind = kind,
				     .file = r->file,
				     .line = r->lines_before + r->event.start_mark.line + 1 };
	return 0;
}

static int copy_text(struct reader *r, const char *text, char **copy)
{
	if (!text)
		return 0;
	if (strlen(text) > r->left.text) {
		r->left.text = 0;
		refuse_size(r, "too much text", YAML_MAX_BYTES, " bytes");
		return -1;
	}
	r->left.text -= strlen(text);
	*copy = strdup(text);
	return *copy ? 0 : err_nomem(r->e);
}

/* This and the read_ functions leave what they have built in *node, even when they fail. */
static int copy_node(struct reader *r, const struct yaml_node *original, int depth,
		     struct yaml_node **node)
{
	if (new_node(r, original->kind, depth, node) < 0 ||
	    copy_text(r, original->text, &(*node)->text) < 0 ||
	    copy_text(r, original->tag, &(*node)->tag) < 0)
		return -1;
	(*node)->plain = original->plain;
	(*node)->count = original->count;

	struct yaml_node **tail = &(*node)->first;
	for (const struct yaml_node *child = original->first; child; child = child->next) {
		if (copy_node(r, child, depth + 1, tail) < 0 ||
		    copy_text(r, child->key, &(*tail)->key) < 0)
			return -1;
		(*tail)->key_plain = child->key_plain;
		tail = &(*tail)->next;
	}
	return 0;
}

static int read_alias(struct reader *r, int depth, struct yaml_node **node)
{
	for (size_t i = r->anchor_count; i-- > 0;)
		if (strcmp(r->anchors[i].name, (char *)r->event.data.alias.anchor) == 0)
			return copy_node(r, r->anchors[i].node, depth, node);
	return refuse(r, "alias of no finished anchor; quote a value that starts with '*'");
}

static int add_anchor(struct reader *r, char **name, const struct yaml_node *node)
{
	if (r->anchor_count == MAX_ANCHORS) {
		refuse(r, "too many anchors");
		return err_hint(r->e, "the limit is %d", MAX_ANCHORS);
	}

	struct anchor *anchor = &r->anchors[r->anchor_count++];
	anchor->name = *name;
	*name = NULL;
	return copy_node(r, node, 1, &anchor->node);
}

static int check_tag(struct reader *r, const yaml_char_t *tag)
{
	static const char *const harmless[] = { YAML_STR_TAG, YAML_INT_TAG, YAML_BOOL_TAG,
						YAML_SEQ_TAG, YAML_MAP_TAG, NULL };

	if (tag && !r->foreign && !text_is_among((const char *)tag, harmless))
		return refuse(r, "tags are not supported; quote a value that starts with '!'");
	return 0;
}

static int read_scalar(struct reader *r, int depth, struct yaml_node **node)
{
	static const char *const nulls[] = { "", "~", "null", "Null", "NULL", NULL };
	const char *text = (const char *)r->event.data.scalar.value;
	bool null = r->event.data.scalar.plain_implicit && text_is_among(text, nulls);

	if (strlen(text) != r->event.data.scalar.length)
		return refuse(r, "text may not hold a NUL");
	if (new_node(r, null ? YAML_KIND_NULL : YAML_KIND_TEXT, depth, node) < 0)
		return -1;
	(*node)->plain = r->foreign && r->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
	return copy_text(r, text, &(*node)->text);
}

static int read_node(struct reader *r, int depth, struct yaml_node **node);

static int read_member(struct reader *r, const struct yaml_node *map, int depth,
		       struct yaml_node **node)
{
	AUTO_YAML struct yaml_node *key = NULL;
	struct yaml_node *value = NULL;

	if (read_node(r, depth, &key) < 0)
		return -1;
	if (!key->text || (!*key->text && !r->foreign))
		return yaml_fail(r->e, key,
				 "a key must be text; quote a value that starts with '{'");
	if (!r->foreign && strcmp(key->text, "<<") == 0)
		return yaml_fail(r->e, key, "merge keys are not supported");

	const struct yaml_node *twin = r->foreign ? NULL : yaml_member(map, key->text);
	if (twin)
		return yaml_fail(r->e, key, "duplicate key '%s', first seen on line %u", key->text,
				 twin->line);
	if (next_event(r) < 0 || read_node(r, depth, &value) < 0) {
		yaml_tree_free(value);
		return -1;
	}
	value->key = key->text;
	value->line = key->line;
	value->start = key->start;
	value->key_plain = key->plain && !key->tag;
	key->text = NULL;
	*node = value;
	return 0;
}

static int read_collection(struct reader *r, enum yaml_kind kind, int depth,
			   struct yaml_node **node)
{
	if (new_node(r, kind, depth, node) < 0)
		return -1;
	(*node)->flow = kind == YAML_KIND_MAP
				? r->event.data.mapping_start.style == YAML_FLOW_MAPPING_STYLE
				: r->event.data.sequence_start.style == YAML_FLOW_SEQUENCE_STYLE;
	for (struct yaml_node **tail = &(*node)->first;; tail = &(*tail)->next) {
		if (next_event(r) < 0)
			return -1;
		if (r->event.type == YAML_SEQUENCE_END_EVENT ||
		    r->event.type == YAML_MAPPING_END_EVENT)
			return 0;
		if ((kind == YAML_KIND_MAP ? read_member(r, *node, depth + 1, tail)
					   : read_node(r, depth + 1, tail)) < 0)
			return -1;
		(*node)->count++;
		(*node)->end = (*tail)->end;
	}
}

static int read_content(struct reader *r, int depth, struct yaml_node **node)
{
	const yaml_event_t *event = &r->event;
	const yaml_char_t *anchor, *tag;
	enum yaml_kind kind;

	switch (event->type) {
	case YAML_ALIAS_EVENT:
		return read_alias(r, depth, node);
	case YAML_SEQUENCE_START_EVENT:
		kind = YAML_KIND_LIST;
		anchor = event->data.sequence_start.anchor;
		tag = event->data.sequence_start.tag;
		break;
	case YAML_MAPPING_START_EVENT:
		kind = YAML_KIND_MAP;
		anchor = event->data.mapping_start.anchor;
		tag = event->data.mapping_start.tag;
		break;
	default:
		kind = YAML_KIND_TEXT;
		anchor = event->data.scalar.anchor;
		tag = event->data.scalar.tag;
	}

	/* A collection's tag says nothing that its form does not. */
	const char *kept_tag = kind == YAML_KIND_TEXT ? (const char *)tag : NULL;
	AUTO_SECRET char *name = NULL;
	if (check_tag(r, tag) < 0 || copy_text(r, (const char *)anchor, &name) < 0)
		return -1;

	int result = kind == YAML_KIND_TEXT ? read_scalar(r, depth, node)
					    : read_collection(r, kind, depth, node);
	if (result == 0 && r->foreign)
		result = copy_text(r, kept_tag, &(*node)->tag);
	if (result == 0 && name)
		result = add_anchor(r, &name, *node);
	return result;
}

/* Reads the node that the current event begins. */
static int read_node(struct reader *r, int depth, struct yaml_node **node)
{
	size_t start = offset_of(r, r->event.start_mark);
	bool alias = r->event.type == YAML_ALIAS_EVENT;

	if (read_content(r, depth, node) < 0)
		return -1;
	(*node)->start = start;
	/* A block ends with its last child, not with the comments that follow it. */
	if (alias || (*node)->text || (*node)->flow)
		(*node)->end = offset_of(r, r->event.end_mark);
	return 0;
}

/* Empty documents, as a stray "---" makes, are passed over. */
static int read_stream(struct reader *r, struct yaml_node **root)
{
	while (r->event.type != YAML_STREAM_END_EVENT) {
		AUTO_YAML struct yaml_node *document = NULL;

		if (next_event(r) < 0)
			return -1;
		if (r->event.type != YAML_DOCUMENT_START_EVENT)
			continue;
		if (next_event(r) < 0 || read_node(r, 1, &document) < 0)
			return -1;
		if (document->kind == YAML_KIND_NULL)
			continue;
		if (*root)
			return yaml_fail(r->e, document, "a second document; only one is allowed");
		*root = document;
		document = NULL;
	}
	if (*root)
		return 0;
	return new_node(r, YAML_KIND_NULL, 1, root) < 0 ? -1 : copy_text(r, "", &(*root)->text);
}

static int parse(struct reader *r, struct yaml_node **root)
{
	if (r->size > YAML_MAX_BYTES && !r->foreign)
		return err_set(r->e, ERR_INVALID, 0, "%s: larger than the limit of %d bytes",
			       r->file, YAML_MAX_BYTES);
	if (!yaml_parser_initialize(&r->parser))
		return err_nomem(r->e);
	yaml_parser_set_input(&r->parser, feed_parser, r);

	int result = read_stream(r, root);
	yaml_event_delete(&r->event);
	yaml_parser_delete(&r->parser);
	for (size_t i = 0; i < r->anchor_count; i++) {
		secret_free(r->anchors[i].name);
		yaml_tree_free(r->anchors[i].node);
	}
	return result;
}

static struct yaml_node *parse_named(struct reader *r, const char *name)
{
	/* The file's name lives in the root's own block, and is freed with it. */
	size_t name_size = strlen(name) + 1;
	struct yaml_node *root = err_calloc(sizeof *root + name_size, r->e);
	struct yaml_node *parsed = NULL;

	if (!root)
		return NULL;
	r->file = memcpy(root + 1, name, name_size);
	if (parse(r, &parsed) < 0) {
		yaml_tree_free(parsed);
		free(root);
		return NULL;
	}
	*root = *parsed;
	free(parsed);
	return root;
}

struct yaml_node *yaml_tree_parse(const char *name, const void *data, size_t size, struct err *e)
{
	struct reader reader = { .data = data,
				 .size = size,
				 .left = { .nodes = YAML_MAX_NODES, .text = YAML_MAX_BYTES },
				 .e = e };

	return parse_named(&reader, name);
}

struct yaml_node *yaml_tree_parse_foreign(const char *name, unsigned line, const void *data,
					  size_t size, struct yaml_budget *budget, struct err *e)
{
	struct reader reader = { .data = data,
				 .size = size,
				 .left = *budget,
				 .foreign = true,
				 .lines_before = line - 1,
				 .e = e };
	struct yaml_node *root = parse_named(&reader, name);

	*budget = reader.left;
	return root;
}

struct yaml_node *yaml_tree_read(const char *path, struct err *e)
{
	/* One buffer of the full size: growing one would leave copies behind. */
	AUTO_FREE char *data = malloc(YAML_MAX_BYTES + 1);
	AUTO_FD int fd = data ? open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY) : -1;
	struct yaml_node *root = NULL;
	ssize_t count = fd < 0 ? -1 : 1;
	size_t size = 0;

	while (count > 0 && size <= YAML_MAX_BYTES) {
		count = TEMP_FAILURE_RETRY(read(fd, data + size, YAML_MAX_BYTES + 1 - size));
		size += count > 0 ? count : 0;
	}
	if (count < 0)
		err_fill(e, ERR_INVALID, errno, "cannot read '%s'", path);
	else
		root = yaml_tree_parse(path, data, size, e);
	if (data)
		explicit_bzero(data, size);
	return root;
}
