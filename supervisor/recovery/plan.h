/* plan.h: what recovery is to do about each path of a volume, and how that is told. */
#pragma once

#include <jansson.h>

#include "supervisor/volume/op.h"

struct plan_terms {
	bool named, forced;
	bool with_plugin;
	bool only_dead; /* what somebody has unmounted is left so */
	bool only_refused;
};

/* Whether its first call failed for good. Its caller may never mention it again. */
bool vpath_was_refused(const struct volume_path *vpath);

/* Sets path->planned for every path, all of which must have been looked at. */
void plan_volume(struct op *op, struct plan_terms terms);

/* Whether the path's planned step is nssup's to take, and can be taken. */
bool plan_is_possible(const struct volume_path *vpath, struct plan_terms terms);
/* Whether such a step mounts something that is not local. */
bool plan_needs_network(const struct op *op, struct plan_terms terms);

/* Appends the report's rows for a planned volume. A row's result is "planned" if its step is
 * possible. */
void plan_add_rows(json_t *rows, const struct volume *volume, struct plan_terms terms, bool logged);
/* A row for the volume as a whole. NULL if memory has run out. */
json_t *plan_volume_row(const struct volume *volume, const char *step, const char *result,
			const char *reason);
/* `reason` may be NULL. Takes a NULL row. */
void plan_set_result(json_t *row, const char *result, const char *reason);
bool plan_has_result(json_t *row, const char *result);
