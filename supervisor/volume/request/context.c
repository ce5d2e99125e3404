#include "supervisor/volume/request/context.h"

#include <jansson.h>
#include <string.h>

#include "nsutil/text.h"

static bool is_about_pod(struct wire_span key)
{
	static const char *const prefixes[] = { "csi.storage.k8s.io/pod.",
						"csi.storage.k8s.io/serviceAccount.",
						"csi.storage.k8s.io/ephemeral" };

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (key.size >= strlen(prefixes[i]) &&
		    memcmp(key.data, prefixes[i], strlen(prefixes[i])) == 0)
			return true;
	return false;
}

/* From each key, escaped, to its value. */
static json_t *read_map(struct context context)
{
	json_t *map = json_object();
	struct wire_span key, value;
	struct wire_field field;
	char name[256];

	while (wire_next(&context.request, &field) > 0)
		if (field.number == request_layouts[context.level].context &&
		    field.type == WIRE_BYTES && wire_entry(field.value, &key, &value) == 0 &&
		    value.size > 0 && !is_about_pod(key))
			json_object_set_new_nocheck(
				map, text_escape(name, sizeof name, (char *)key.data, key.size),
				json_stringn_nocheck((char *)value.data, value.size));
	return map;
}

static int compare_keys(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void context_name_differences(char *out, size_t size, struct context a, struct context b)
{
	json_auto_t *first = read_map(a);
	json_auto_t *second = read_map(b);
	AUTO_FREE const char **keys =
		calloc(json_object_size(first) + json_object_size(second) + 1, sizeof *keys);
	size_t count = 0;
	const char *key;
	json_t *value;

	*out = '\0';
	if (!first || !second || !keys)
		return;
	json_object_foreach(first, key, value)
		if (!json_equal(value, json_object_get(second, key)))
			keys[count++] = key;
	json_object_foreach(second, key, value)
		if (!json_object_get(first, key))
			keys[count++] = key;
	/* Go sends a map in a random order. */
	qsort(keys, count, sizeof *keys, compare_keys);
	for (size_t i = 0; i < count; i++)
		text_append(out, size, ", ", "'%s'", keys[i]);
}
