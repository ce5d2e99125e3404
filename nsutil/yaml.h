/* yaml.h: reads a small YAML (or JSON) document into a tree that knows its line numbers.
 *
 * Takes UTF-8 or UTF-16, with or without a byte order mark, and any line ending. Scalars stay
 * text as written: 0750 and `no` are not converted. Aliases are copied. Refused as ERR_INVALID,
 * with "FILE:LINE: ": duplicate keys, keys that are not text, NULs, merge keys, tags that would
 * change a value, a second document, and anything past the limits below.
 *
 * Fit for secrets: no error made here quotes a value, and memory is wiped before it is freed. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "nsutil/err.h"

enum {
	YAML_MAX_BYTES = 1 << 20, /* of the file, and of all text once aliases are copied */
	YAML_MAX_NODES = 20000,   /* keys and the copies of aliases included */
	YAML_MAX_DEPTH = 16,
	YAML_MAX_FOREIGN_DEPTH = 128
};

enum yaml_kind {
	YAML_KIND_NULL, /* nothing, or an unquoted ~ or null; also the root of an empty file */
	YAML_KIND_TEXT,
	YAML_KIND_LIST,
	YAML_KIND_MAP
};

struct yaml_node {
	enum yaml_kind kind;
	const char *file;
	unsigned line;           /* from 1; for a member of a map, the line of its key */
	char *key;               /* NULL unless this is a member of a map */
	char *text;              /* as written for TEXT and NULL; NULL for LIST and MAP */
	size_t count;            /* of children */
	struct yaml_node *first; /* children in file order: for (n = first; n; n = n->next) */
	struct yaml_node *next;

	/* How it was written; only yaml_tree_parse_foreign() fills these in. */
	size_t start, end;     /* in bytes, with its key; both 0 inside the copy of an alias */
	char *tag;             /* or NULL */
	bool flow;             /* in brackets or braces */
	bool plain, key_plain; /* without quotes, so that 1 is a number */
};

/* What is left for the documents of a stream, with aliases copied. */
struct yaml_budget {
	size_t nodes, text;
};

/* Both return the root, for yaml_tree_free(), or NULL. `name` stands for the file in errors. A
 * file that cannot be read is ERR_INVALID too, with e->sys set. Pipes work. */
struct yaml_node *yaml_tree_read(const char *path, struct err *e);
struct yaml_node *yaml_tree_parse(const char *name, const void *data, size_t size, struct err *e);

/* For a UTF-8 document that is another program's, and begins on `line` of its file. Tags, merge
 * keys, duplicate keys and empty keys are kept. */
struct yaml_node *yaml_tree_parse_foreign(const char *name, unsigned line, const void *data,
					  size_t size, struct yaml_budget *budget, struct err *e);

void yaml_tree_free(struct yaml_node *root);

DEFINE_CLEANUP(struct yaml_node *, yaml_tree_free)
/* Frees the tree when the variable leaves scope. */
#define AUTO_YAML __attribute__((cleanup(yaml_tree_free_indirect)))

/* The member of `map` with this key, or NULL. `map` may be NULL, or of any kind. Of duplicates it
 * is the last, and merge keys are followed. */
const struct yaml_node *yaml_member(const struct yaml_node *map, const char *key);

/* That member's text, or "" if it is not text; its first item, or NULL if it is no list. */
const char *yaml_text_of(const struct yaml_node *map, const char *key);
const struct yaml_node *yaml_items_of(const struct yaml_node *map, const char *key);

#define YAML_FOREACH(item, map, key)                                                               \
	for (const struct yaml_node *(item) = yaml_items_of(map, key); (item);                     \
	     (item) = (item)->next)

/* Fails with "FILE:LINE: 'KEY' must be a list" or the like, unless the node is of this kind. */
int yaml_expect(const struct yaml_node *node, enum yaml_kind kind, struct err *e);

/* err_wrap() with the node's "FILE:LINE", and err_set() of ERR_INVALID followed by that. */
#define yaml_wrap(e, node) err_wrap(e, "%s:%u", (node)->file, (node)->line)
#define yaml_fail(e, node, ...) (err_fill(e, ERR_INVALID, 0, __VA_ARGS__), yaml_wrap(e, node))
