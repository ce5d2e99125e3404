/* plan.h: what recovery is to do about each site of a volume, and how that is told. */
#pragma once

#include <jansson.h>

#include "supervisor/volume/op.h"

struct plan_terms {
	bool named, forced;
	bool with_plugin;
	bool only_dead; /* what somebody has unmounted is left so */
};

/* Sets site->planned for every site, all of which must have been looked at. */
void plan_volume(struct op *op, struct plan_terms terms);

/* A row of the report for a planned site, or with NULL for the volume as a whole. The result is
 * "planned" if the step is nssup's to take. NULL if memory has run out. */
json_t *plan_site_row(const struct site *site, struct plan_terms terms);
json_t *plan_volume_row(const struct volume *volume, const char *step, const char *result,
			const char *reason);
/* `reason` may be NULL. Takes a NULL row. */
void plan_set_result(json_t *row, const char *result, const char *reason);
bool plan_has_result(json_t *row, const char *result);

#define PLAN_NEEDS_PLUGIN "it takes the plugin: give --plugin-socket, or its command after --"
