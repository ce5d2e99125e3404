/* merge.h: applies a strategic merge patch to the text of a document, and leaves the rest of that
 * text as it is.
 *
 * It knows what patch.c writes. Maps are merged; `null` deletes a member, and an empty value says
 * nothing. Lists of maps are merged by `mountPath` or `name`, with new items at the end; any other
 * list is replaced. `$patch: replace` and `$patch: delete` work on a member and on an item.
 *
 * The result is right for what print_block() writes, and for the usual layouts. It can be wrong
 * where the patch meets an alias or an unusual layout, so the caller must check it. Start with
 * { .text = ..., .size = ... }. */
#pragma once

#include "nsutil/yaml.h"
#include "proto/wire.h"

struct text_merge {
	const char *text;
	size_t size;

	const char *newline;
	struct text_edit *edits;
	size_t count;
	struct wire_buffer added; /* the text of all edits */
};

/* `node` is of the tree of that text. Both trees are foreign ones. */
void merge_patch(struct text_merge *merge, const struct yaml_node *node,
		 const struct yaml_node *patch);
/* Appends the edited text. Failures show in out->failed. */
void merge_write(struct text_merge *merge, struct wire_buffer *out);

void merge_clear(struct text_merge *merge);
#define AUTO_MERGE __attribute__((cleanup(merge_clear)))

/* Whether two values have the same keys and text, in the same order. Null equals an empty
 * collection, as it does for Kubernetes. */
bool merge_same_value(const struct yaml_node *a, const struct yaml_node *b);
/* "\r\n" if the first line ends so, else "\n". */
const char *merge_newline(const char *text, size_t size);
