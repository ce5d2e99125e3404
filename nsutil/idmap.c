#include "nsutil/idmap.h"

#include <stdint.h>
#include <stdio.h>
#include <sys/param.h>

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

void idmap_format_swap(char text[IDMAP_SWAP_TEXT_SIZE], struct id_swap swap)
{
	id_t low = MIN(swap.on_disk, swap.shown), high = MAX(swap.on_disk, swap.shown);
	const struct id_range ranges[] = {
		{ 0, 0, low },
		{ low, high, 1 },
		{ low + 1, low + 1, low < high ? high - low - 1 : 0 },
		{ high, low, low < high },
		{ high + 1, high + 1, UINT32_MAX - high - 1 },
	};

	for (const struct id_range *range = ranges; range < ranges + ARRAY_SIZE(ranges); range++)
		if (range->length > 0)
			text += snprintf(text, LINE_SIZE + 1, "%u %u %u\n", range->inside,
					 range->outside, range->length);
}
