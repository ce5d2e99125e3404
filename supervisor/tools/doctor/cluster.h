/* cluster.h: finds the silent mistakes in a cluster's storage objects. Pure. */
#pragma once

#include "supervisor/tools/findings.h"

/* `objects` is from objects_read(). */
void cluster_examine(json_t *objects, struct findings *findings);
