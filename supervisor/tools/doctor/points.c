#include "supervisor/tools/doctor/points.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/path.h"

struct growing {
	struct point *points;
	size_t count, room;
	bool failed;
};

static void append(const char *path, const struct mount_stack *stack, void *data)
{
	struct growing *list = data;

	if (list->count == list->room) {
		struct point *more = reallocarray(list->points, 2 * list->room + 64, sizeof *more);

		if (!more) {
			list->failed = true;
			return;
		}
		list->points = more;
		list->room = 2 * list->room + 64;
	}
	list->points[list->count++] = (struct point){ path, stack->layers, stack->copies };
}

struct point *points_list(const struct mount_table *table, size_t *count, struct err *e)
{
	struct growing list = { 0 };

	append("/", &(struct mount_stack){ .layers = 1 }, &list);
	for (size_t i = 0; i < list.count && !list.failed; i++)
		mount_table_each_beneath(table, list.points[i].path, append, &list);
	*count = list.count;
	if (!list.failed)
		return list.points;
	free(list.points);
	(void)err_nomem(e);
	return NULL;
}

void point_location(const struct mount_place *place, const char *path, char location[LOCATION_SIZE])
{
	const char *below = path_below(place->point, path) ?: "";

	snprintf(location, LOCATION_SIZE, "%s%s", place->root[1] || !*below ? place->root : "",
		 below);
}

bool point_locate(const struct mount_table *table, const char *path, struct mount_place *place,
		  char location[LOCATION_SIZE])
{
	if (!mount_table_place(table, path, place))
		return false;
	point_location(place, path, location);
	return true;
}
