/* print.h: writes a foreign YAML tree out again. Scalars keep their types; comments are gone. */
#pragma once

#include "nsutil/yaml.h"
#include "proto/wire.h"

/* These print the node with its key, if it has one, and end with no line break. */

/* As lines, the first of which has begun and stands at `column`. */
void print_block(struct wire_buffer *out, const struct yaml_node *node, size_t column,
		 const char *newline);
/* As JSON, on one line. Of unquoted scalars only whole numbers, true and false stay so. */
void print_flow(struct wire_buffer *out, const struct yaml_node *node);

/* Ends a line, and begins the next at `column`. */
void print_line_break(struct wire_buffer *out, size_t column, const char *newline);
void print_text(struct wire_buffer *out, const char *text);
