/* report.h: the volume table beside the mount table, as the JSON of `nssup status`.
 *
 * Touches no volume. Every function returns NULL if memory has run out. */
#pragma once

#include <jansson.h>

#include "nsutil/mount/table.h"
#include "supervisor/volume/node.h"
#include "supervisor/worker/json.h"

/* From best to worst. */
enum health {
	HEALTH_OK,
	HEALTH_MISSING,
	HEALTH_HUNG,
	HEALTH_DEAD,
	HEALTH_COUNT,
	HEALTH_UNKNOWN = HEALTH_COUNT /* seen from elsewhere, and so never while serving */
};

struct verdict {
	enum health health; /* of its worst path */
	bool busy, needs_attention;
};

struct verdict report_verdict(const struct node *node, const struct volume *volume,
			      const struct mount_table *table);
enum health report_health_of(enum mount_health health);
const char *report_health_name(enum health health);

json_t *report_volume(const struct node *node, const struct volume *volume,
		      const struct mount_table *table);
/* Clears *healthy if one of them needs attention. */
json_t *report_volumes(const struct node *node, const struct mount_table *table, bool *healthy);
