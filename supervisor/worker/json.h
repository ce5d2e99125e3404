/* json.h: text from outside as JSON, the members of an object, and JSON on standard output. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* A JSON string, escaped if it is not UTF-8; JSON's null for NULL. NULL if memory has run out. */
json_t *report_text(const char *text);

/* Write errors stay in the stream, where main() finds them. */
void print_json(json_t *value);

/* Follows "spec.csi.driver" and the like. All take NULL; what is no text gives "". */
json_t *object_at(json_t *object, const char *path);
const char *object_text(json_t *object, const char *path);
bool object_flag(json_t *object, const char *path);
/* The same as object_text(), but what is no text gives NULL. */
const char *object_string(json_t *object, const char *path);
/* Whether an item of the array has that text at `path`, which is "" for the item itself. */
bool array_has(json_t *array, const char *path, const char *text);
