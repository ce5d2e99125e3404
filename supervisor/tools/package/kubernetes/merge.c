#include "supervisor/tools/package/kubernetes/merge.h"

#include <string.h>

#include "supervisor/tools/package/kubernetes/print.h"

#define DIRECTIVE "$patch"

/* Replaces text[start, end) with added[from, to). */
struct text_edit {
	size_t start, end, from, to, order;
};

/* The children of a collection that are being deleted, in the order of the text. */
struct deletions {
	const struct yaml_node *previous;
	bool any_kept;
};

const char *merge_newline(const char *text, size_t size)
{
	const char *end = memchr(text, '\n', size);

	return end && end > text && end[-1] == '\r' ? "\r\n" : "\n";
}

static bool is_empty(const struct yaml_node *node)
{
	return node->kind != YAML_KIND_TEXT && !node->first;
}

bool merge_same_value(const struct yaml_node *a, const struct yaml_node *b)
{
	if (is_empty(a) || is_empty(b))
		return is_empty(a) && is_empty(b);
	if (a->kind != b->kind || a->count != b->count ||
	    (a->text && strcmp(a->text, b->text) != 0))
		return false;
	for (a = a->first, b = b->first; a && b; a = a->next, b = b->next)
		if ((a->key && strcmp(a->key, b->key) != 0) || !merge_same_value(a, b))
			return false;
	return true;
}

/* Its new text is what has been added since the last edit. */
static void add_edit(struct text_merge *merge, size_t start, size_t end)
{
	struct text_edit *edits = reallocarray(merge->edits, merge->count + 1, sizeof *edits);

	if (!edits) {
		merge->added.failed = true;
		return;
	}
	edits[merge->count] = (struct text_edit){
		.start = start,
		.end = end < start ? start : end,
		.from = merge->count ? edits[merge->count - 1].to : 0,
		.to = merge->added.size,
		.order = merge->count,
	};
	merge->edits = edits;
	merge->count++;
}

static size_t line_start(const struct text_merge *merge, size_t at)
{
	const char *before = memrchr(merge->text, '\n', at);

	return before ? (size_t)(before + 1 - merge->text) : 0;
}

/* A literal block ends after its last line break; anything else before it. */
static size_t next_line(const struct text_merge *merge, size_t end)
{
	size_t from = end ? end - 1 : 0;
	const char *after = memchr(merge->text + from, '\n', merge->size - from);

	return after ? (size_t)(after + 1 - merge->text) : merge->size;
}

static bool begins_line(const struct text_merge *merge, size_t at)
{
	while (at > 0 && (merge->text[at - 1] == ' ' || merge->text[at - 1] == '\t'))
		at--;
	return at == 0 || merge->text[at - 1] == '\n';
}

/* Where a child of a block begins: at its key, or at its dash. */
static size_t head_of(const struct text_merge *merge, const struct yaml_node *child)
{
	size_t at = child->start;

	while (!child->key && at > 0 && strchr(" \t\r\n", merge->text[--at]))
		;
	return at;
}

static size_t column_of(const struct text_merge *merge, size_t at)
{
	return at - line_start(merge, at);
}

/* The start of its line, or of the comments above it that are indented like it. */
static size_t with_comments(const struct text_merge *merge, size_t head)
{
	size_t start = line_start(merge, head), column = head - start;

	while (start > 0) {
		size_t above = line_start(merge, start - 1);

		if (above + column >= start || merge->text[above + column] != '#' ||
		    !begins_line(merge, above + column))
			break;
		start = above;
	}
	return start;
}

static void add_separator(struct text_merge *merge, const struct yaml_node *parent)
{
	size_t first = parent->first->start;

	print_text(&merge->added, begins_line(merge, first) ? "," : ", ");
	if (begins_line(merge, first))
		print_line_break(&merge->added, column_of(merge, first), merge->newline);
}

/* Whole lines, for a new child of a block. */
static void add_lines(struct text_merge *merge, const struct yaml_node *parent,
		      const struct yaml_node *child)
{
	size_t column = column_of(merge, head_of(merge, parent->first));

	print_line_break(&merge->added, column, "");
	print_text(&merge->added, child->key ? "" : "- ");
	print_block(&merge->added, child, child->key ? column : column + 2, merge->newline);
	print_text(&merge->added, merge->newline);
}

static void insert_before(struct text_merge *merge, const struct yaml_node *parent,
			  const struct yaml_node *next, const struct yaml_node *child)
{
	size_t at = parent->flow ? next->start : with_comments(merge, head_of(merge, next));

	if (parent->flow) {
		print_flow(&merge->added, child);
		add_separator(merge, parent);
	} else {
		add_lines(merge, parent, child);
	}
	add_edit(merge, at, at);
}

/* Comes after each child has been passed to keep_child() or delete_child(). */
static void append_child(struct text_merge *merge, const struct yaml_node *parent,
			 struct deletions *seen, const struct yaml_node *child)
{
	size_t at = parent->flow ? seen->previous->end : next_line(merge, seen->previous->end);

	if (parent->flow && seen->any_kept)
		add_separator(merge, parent);
	if (parent->flow)
		print_flow(&merge->added, child);
	else
		add_lines(merge, parent, child);
	seen->any_kept = true;
	add_edit(merge, at, at);
}

static void keep_child(struct deletions *seen, const struct yaml_node *child)
{
	*seen = (struct deletions){ .previous = child, .any_kept = true };
}

static void delete_child(struct text_merge *merge, const struct yaml_node *parent,
			 struct deletions *seen, const struct yaml_node *child)
{
	size_t head = head_of(merge, child);

	if (parent->flow && seen->any_kept)
		add_edit(merge, seen->previous->end, child->end);
	else if (parent->flow)
		add_edit(merge, child->start, child->next ? child->next->start : child->end);
	else if (begins_line(merge, head))
		add_edit(merge, with_comments(merge, head), next_line(merge, child->end));
	else
		add_edit(merge, head, child->end);
	seen->previous = child;
}

static void replace(struct text_merge *merge, const struct yaml_node *node, bool in_flow,
		    const struct yaml_node *value)
{
	if (merge_same_value(node, value))
		return;
	if (in_flow) {
		print_flow(&merge->added, value);
	} else {
		print_block(&merge->added, value, column_of(merge, node->start), merge->newline);
		if (node->end > 0 && merge->text[node->end - 1] == '\n')
			print_text(&merge->added, merge->newline);
	}
	add_edit(merge, node->start, node->end);
}

static const struct yaml_node *skip(const struct yaml_node *item, size_t count)
{
	while (item && count-- > 0)
		item = item->next;
	return item;
}

static bool starts_with(const struct yaml_node *item, const struct yaml_node *prefix)
{
	for (; item && prefix && merge_same_value(item, prefix); item = item->next)
		prefix = prefix->next;
	return !prefix;
}

/* A command line that only gains words keeps its own, with their comments. */
static void replace_words(struct text_merge *merge, const struct yaml_node *list, bool in_flow,
			  const struct yaml_node *words)
{
	size_t more = words->count > list->count ? words->count - list->count : 0;
	struct deletions seen = { 0 };

	keep_child(&seen, skip(list->first, list->count - 1));
	if (more && starts_with(words->first, list->first))
		for (const struct yaml_node *word = skip(words->first, list->count); word;
		     word = word->next)
			append_child(merge, list, &seen, word);
	else if (more && starts_with(skip(words->first, more), list->first))
		for (const struct yaml_node *word = words->first; more-- > 0; word = word->next)
			insert_before(merge, list, list->first, word);
	else
		replace(merge, list, in_flow, words);
}

static bool is_deletion(const struct yaml_node *patch)
{
	return (patch->kind == YAML_KIND_NULL && *patch->text) ||
	       strcmp(yaml_text_of(patch, DIRECTIVE), "delete") == 0;
}

/* The child of `collection` that has the key, or the merge key, of `child`. */
static const struct yaml_node *counterpart(const struct yaml_node *collection,
					   const struct yaml_node *child)
{
	const char *key = yaml_member(child, "mountPath") ? "mountPath" : "name";
	const struct yaml_node *found = NULL;

	if (child->key)
		return yaml_member(collection, child->key);
	for (const struct yaml_node *item = collection->first; item; item = item->next)
		if (strcmp(yaml_text_of(item, key), yaml_text_of(child, key)) == 0)
			found = item;
	return found;
}

static void merge_node(struct text_merge *merge, const struct yaml_node *node, bool in_flow,
		       const struct yaml_node *patch);

static void merge_children(struct text_merge *merge, const struct yaml_node *node,
			   const struct yaml_node *patch)
{
	/* A variable has one value and a volume one source, so theirs are not merged. */
	bool whole =
		node->key && (strcmp(node->key, "env") == 0 || strcmp(node->key, "volumes") == 0);
	struct deletions seen = { 0 };

	for (const struct yaml_node *change = patch->first; change; change = change->next) {
		const struct yaml_node *old = counterpart(node, change);

		if (old && whole)
			replace(merge, old, node->flow, change);
		else if (old && change->kind != YAML_KIND_NULL && !is_deletion(change))
			merge_node(merge, old, node->flow, change);
	}
	for (const struct yaml_node *child = node->first; child; child = child->next) {
		const struct yaml_node *change = counterpart(patch, child);

		if (change && is_deletion(change))
			delete_child(merge, node, &seen, child);
		else
			keep_child(&seen, child);
	}
	/* Last, since the end of the last child may be the same place. */
	for (const struct yaml_node *change = patch->first; change; change = change->next)
		if (!counterpart(node, change) && change->kind != YAML_KIND_NULL &&
		    !is_deletion(change))
			append_child(merge, node, &seen, change);
}

static void merge_node(struct text_merge *merge, const struct yaml_node *node, bool in_flow,
		       const struct yaml_node *patch)
{
	struct yaml_node value = *patch;

	if (patch->kind == YAML_KIND_MAP && patch->first &&
	    strcmp(patch->first->key, DIRECTIVE) == 0) {
		value.first = patch->first->next;
		value.count--;
		replace(merge, node, in_flow, &value);
	} else if (node->kind != patch->kind || !node->first || !patch->first) {
		replace(merge, node, in_flow, patch);
	} else if (patch->kind == YAML_KIND_LIST && patch->first->kind != YAML_KIND_MAP) {
		replace_words(merge, node, in_flow, patch);
	} else {
		merge_children(merge, node, patch);
	}
}

void merge_patch(struct text_merge *merge, const struct yaml_node *node,
		 const struct yaml_node *patch)
{
	merge->newline = merge_newline(merge->text, merge->size);
	merge_node(merge, node, false, patch);
}

static int compare_edits(const void *first, const void *second)
{
	const struct text_edit *a = first, *b = second;

	if (a->start != b->start)
		return a->start < b->start ? -1 : 1;
	if (a->end != b->end)
		return a->end < b->end ? -1 : 1;
	return a->order < b->order ? -1 : a->order > b->order;
}

void merge_write(struct text_merge *merge, struct wire_buffer *out)
{
	size_t at = 0;

	out->failed |= merge->added.failed;
	if (merge->count > 0)
		qsort(merge->edits, merge->count, sizeof *merge->edits, compare_edits);
	for (size_t i = 0; i < merge->count && !out->failed; i++) {
		const struct text_edit *edit = &merge->edits[i];

		if (edit->start < at)
			continue;
		wire_append(out, merge->text + at, edit->start - at);
		/* The text's last line may have no line break. */
		if (edit->start == merge->size && out->size > 0 && out->data[out->size - 1] != '\n')
			print_text(out, merge->newline);
		if (edit->to > edit->from)
			wire_append(out, merge->added.data + edit->from, edit->to - edit->from);
		at = edit->end;
	}
	wire_append(out, merge->text + at, merge->size - at);
}

void merge_clear(struct text_merge *merge)
{
	free(merge->edits);
	wire_buffer_free(&merge->added);
}
