#include "nsutil/idmap.h"

#include "nsutil/fd.h"

enum {
	MAX_RANGES = 340, /* the kernel's limit */
	LINE_SIZE = 33
};

struct idmap {
	size_t count;
	struct id_range {
		id_t inside, outside, length;
	} ranges[MAX_RANGES];
};

struct idmap *idmap_read(int process_dir, const char *name, struct err *e)
{
	AUTO_FREE char *text =
		file_read(process_dir, name, (size_t)MAX_RANGES * LINE_SIZE, NULL, e);
	struct idmap *map = text ? err_calloc(sizeof *map, e) : NULL;

	if (!map)
		return NULL;
	for (char *next = text; map->count < MAX_RANGES; map->count++) {
		struct id_range *range = &map->ranges[map->count];

		range->inside = (id_t)strtoul(next, &next, 10);
		range->outside = (id_t)strtoul(next, &next, 10);
		range->length = (id_t)strtoul(next, &next, 10);
		if (range->length == 0)
			break;
	}
	if (map->count > 0)
		return map;
	free(map);
	return err_set_null(e, ERR_STATE, 0, "its user namespace has no %s yet", name);
}

bool idmap_translate(const struct idmap *map, id_t *id)
{
	for (size_t i = 0; map && i < map->count; i++) {
		const struct id_range *range = &map->ranges[i];

		if (*id >= range->inside && *id - range->inside < range->length) {
			*id = range->outside + (*id - range->inside);
			return true;
		}
	}
	return !map;
}

id_t idmap_root(const struct idmap *map)
{
	const struct id_range *lowest = map ? map->ranges : NULL;

	for (size_t i = 0; map && i < map->count; i++)
		if (map->ranges[i].inside < lowest->inside)
			lowest = &map->ranges[i];
	return lowest ? lowest->outside : 0;
}
