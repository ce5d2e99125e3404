/* points.h: every visible mount point of a table, parents before their children. */
#pragma once

#include <limits.h>

#include "nsutil/mount/table.h"

struct point {
	const char *path; /* belongs to the table */
	unsigned layers, copies;
};

/* Returns the array, which the caller frees, or NULL. "/" is the first. */
struct point *points_list(const struct mount_table *table, size_t *count, struct err *e);

enum {
	LOCATION_SIZE = 2 * PATH_MAX
};

/* Writes where `path` lies within the filesystem of its mount, and fills *place. */
bool point_locate(const struct mount_table *table, const char *path, struct mount_place *place,
		  char location[LOCATION_SIZE]);
/* The same for a path that is known to lie on `place`, even if a mount now covers it. */
void point_location(const struct mount_place *place, const char *path,
		    char location[LOCATION_SIZE]);
