#include "supervisor/tools/table.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/text.h"

enum {
	CELL_SIZE = TEXT_ESCAPED_SIZE(PATH_MAX)
};

static const char *cell(char out[CELL_SIZE], const struct column *column, json_t *row)
{
	const char *text =
		row ? json_string_value(json_object_get(row, column->key)) : column->title;

	return text ? text_escape(out, CELL_SIZE, text, strlen(text)) : "-";
}

static int width_of(const char *text)
{
	int characters = 0;

	for (; *text; text++)
		characters += (*text & 0xc0) != 0x80;
	return characters;
}

void table_print(const struct column *columns, json_t *rows)
{
	int widths[TABLE_MAX_COLUMNS] = { 0 };
	size_t count = json_array_size(rows);
	char buffer[CELL_SIZE];

	/* Line 0 is the titles'. */
	for (size_t line = 0; line <= count; line++)
		for (size_t c = 0; columns[c].title; c++) {
			int width =
				width_of(cell(buffer, &columns[c], json_array_get(rows, line - 1)));

			if (width > widths[c])
				widths[c] = width;
		}
	for (size_t line = 0; line <= count; line++)
		for (size_t c = 0; columns[c].title; c++) {
			const char *text =
				cell(buffer, &columns[c], json_array_get(rows, line - 1));

			if (columns[c + 1].title)
				printf("%s%*s", text, widths[c] - width_of(text) + 2, "");
			else
				puts(text);
		}
}

void table_note(const char *subject, const char *text)
{
	char buffer[CELL_SIZE];

	printf("%s: ", text_escape(buffer, sizeof buffer, subject, strlen(subject)));
	puts(text_escape(buffer, sizeof buffer, text, strlen(text)));
}
