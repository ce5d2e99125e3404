/* report.h: the volume table beside the mount table, as the JSON of `nssup status`.
 *
 * Touches no volume. Every function returns NULL if memory has run out. */
#pragma once

#include <jansson.h>

#include "nsutil/mount/table.h"
#include "supervisor/volume/node.h"
#include "supervisor/worker/json.h"

json_t *report_volume(const struct node *node, const struct volume *volume,
		      const struct mount_table *table);
/* Clears *healthy if one of them needs attention. */
json_t *report_volumes(const struct node *node, const struct mount_table *table, bool *healthy);
