/* table.h: aligned columns on standard output. Every cell is escaped. */
#pragma once

#include <jansson.h>

enum {
	TABLE_MAX_COLUMNS = 8
};

struct column {
	const char *title; /* NULL ends the list */
	const char *key;
};

/* Prints one line for each object of the array. A member that is not a string shows as "-". */
void table_print(const struct column *columns, json_t *rows);

/* Prints "subject: text" as one escaped line. */
void table_note(const char *subject, const char *text);
