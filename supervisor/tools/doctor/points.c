/* Every visible mount point of a table, parents before their children. */
#include "supervisor/tools/doctor/checks.h"

#include <stdio.h>

#include "nsutil/path.h"
#include "proto/wire.h"

static void append(const char *path, const struct mount_stack *stack, void *list)
{
	wire_append(list, &(struct point){ path, stack->layers, stack->copies },
		    sizeof(struct point));
}

struct point *points_list(const struct mount_table *table, size_t *count, struct err *e)
{
	struct wire_buffer list = { 0 };

	append("/", &(struct mount_stack){ .layers = 1 }, &list);
	for (*count = 0; *count < list.size / sizeof(struct point) && !list.failed; ++*count)
		mount_table_each_beneath(table, ((struct point *)list.data)[*count].path, append,
					 &list);
	if (!list.failed)
		return (struct point *)list.data;
	wire_buffer_free(&list);
	return err_nomem_null(e);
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
