#include "supervisor/tools/package/kubernetes/print.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/text.h"

void print_text(struct wire_buffer *out, const char *text)
{
	wire_append(out, text, strlen(text));
}

void print_line_break(struct wire_buffer *out, size_t column, const char *newline)
{
	print_text(out, newline);
	while (column-- > 0)
		print_text(out, " ");
}

/* With the escapes that YAML and JSON share. */
static void print_quoted(struct wire_buffer *out, const char *text)
{
	print_text(out, "\"");
	for (size_t left = strlen(text), length; left > 0; text += length, left -= length) {
		char escape[16] = "";

		length = text_utf8_length(text, left) ?: 1;

		uint32_t point = text_code_point(text, length);
		if (point == '"' || point == '\\' || point == '\n')
			snprintf(escape, sizeof escape, "\\%c", point == '\n' ? 'n' : *text);
		else if (point < ' ' || (point > '~' && point <= 0xffff))
			snprintf(escape, sizeof escape, "\\u%04x", point);
		wire_append(out, *escape ? escape : text, *escape ? strlen(escape) : length);
	}
	print_text(out, "\"");
}

/* Unquoted text with any other character is a string, so quotes change no type. */
static bool can_stay_plain(const char *text)
{
	size_t length = strlen(text);

	for (const char *c = text; *c; c++)
		if (!isalnum((unsigned char)*c) && !strchr("+-._~/:=<", *c))
			return false;
	return length > 0 && text[0] != ':' && text[length - 1] != ':' && strcmp(text, "-") != 0 &&
	       strncmp(text, "---", 3) != 0 && strncmp(text, "...", 3) != 0;
}

static void print_scalar(struct wire_buffer *out, const char *text, bool plain)
{
	(plain && can_stay_plain(text) ? print_text : print_quoted)(out, text);
}

static void print_tag(struct wire_buffer *out, const char *tag)
{
	print_text(out, "!<");
	for (; *tag; tag++) {
		char piece[4];

		snprintf(piece, sizeof piece,
			 isalnum((unsigned char)*tag) || strchr("!.,:", *tag) ? "%c" : "%%%02X",
			 (unsigned char)*tag);
		print_text(out, piece);
	}
	print_text(out, "> ");
}

void print_block(struct wire_buffer *out, const struct yaml_node *node, size_t column,
		 const char *newline)
{
	if (node->key) {
		print_scalar(out, node->key, node->key_plain);
		print_text(out, node->first ? ":" : ": ");
		column += 2;
	}
	if (node->tag)
		print_tag(out, node->tag);
	if (node->kind == YAML_KIND_NULL)
		print_text(out, "null");
	else if (node->kind == YAML_KIND_TEXT)
		print_scalar(out, node->text, node->plain);
	else if (!node->first)
		print_text(out, node->kind == YAML_KIND_MAP ? "{}" : "[]");

	for (const struct yaml_node *child = node->first; child; child = child->next) {
		if (node->key || child != node->first)
			print_line_break(out, column, newline);
		print_text(out, child->key ? "" : "- ");
		print_block(out, child, child->key ? column : column + 2, newline);
	}
}

static bool is_json_literal(const struct yaml_node *node)
{
	const char *text = node->text;

	return node->plain && (strcmp(text, "true") == 0 || strcmp(text, "false") == 0 ||
			       (*text && !text[strspn(text, "0123456789")]));
}

void print_flow(struct wire_buffer *out, const struct yaml_node *node)
{
	if (node->key) {
		print_quoted(out, node->key);
		print_text(out, ": ");
	}
	if (node->kind == YAML_KIND_NULL) {
		print_text(out, "null");
	} else if (node->kind == YAML_KIND_TEXT) {
		print_scalar(out, node->text, is_json_literal(node));
	} else {
		print_text(out, node->kind == YAML_KIND_MAP ? "{" : "[");
		for (const struct yaml_node *child = node->first; child; child = child->next) {
			print_text(out, child == node->first ? "" : ", ");
			print_flow(out, child);
		}
		print_text(out, node->kind == YAML_KIND_MAP ? "}" : "]");
	}
}
