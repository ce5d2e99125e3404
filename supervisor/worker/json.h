/* json.h: text from outside as JSON, and JSON on standard output. */
#pragma once

#include <jansson.h>

/* A JSON string, escaped if it is not UTF-8; JSON's null for NULL. NULL if memory has run out. */
json_t *report_text(const char *text);

/* Write errors stay in the stream, where main() finds them. */
void print_json(json_t *value);
