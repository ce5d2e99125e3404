/* plan.h: what recovery is to do about each path of a volume. */
#pragma once

#include "supervisor/volume/op.h"

struct plan_terms {
	bool named, forced;
	bool with_plugin;
	bool only_dead; /* what somebody has unmounted is left so */
	bool only_refused;
};

/* Whether its first call failed for good. Its caller may never mention it again. */
bool vpath_was_refused(const struct volume_path *vpath);

/* Sets work.planned for every path, all of which must have been inspected. */
void plan_volume(struct op *op, struct plan_terms terms);

/* Whether the path's planned step is nssup's to take, and can be taken. */
bool plan_is_possible(const struct volume_path *vpath, struct plan_terms terms);
/* Whether such a step mounts something that is not local. */
bool plan_needs_network(const struct op *op, struct plan_terms terms);
