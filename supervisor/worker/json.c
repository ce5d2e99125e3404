#include "supervisor/worker/json.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/text.h"
#include "nsutil/util.h"

json_t *report_text(const char *text)
{
	if (!text)
		return json_null();

	json_t *string = json_string(text);
	if (string)
		return string;

	size_t length = strlen(text);
	AUTO_FREE char *escaped = malloc(TEXT_ESCAPED_SIZE(length));
	return escaped ? json_string(text_escape(escaped, TEXT_ESCAPED_SIZE(length), text, length))
		       : NULL;
}

void print_json(json_t *value)
{
	json_dumpf(value, stdout, JSON_INDENT(2));
	putchar('\n');
}

json_t *object_at(json_t *object, const char *path)
{
	while (object && *path) {
		size_t length = strcspn(path, ".");

		object = json_object_getn(object, path, length);
		path += length + (path[length] == '.');
	}
	return object;
}

const char *object_string(json_t *object, const char *path)
{
	return json_string_value(object_at(object, path));
}

const char *object_text(json_t *object, const char *path)
{
	return object_string(object, path) ?: "";
}

bool object_flag(json_t *object, const char *path)
{
	return json_is_true(object_at(object, path));
}

bool array_has(json_t *array, const char *path, const char *text)
{
	json_t *item;
	size_t i;

	json_array_foreach(array, i, item)
		if (strcmp(object_text(item, path), text) == 0)
			return true;
	return false;
}
