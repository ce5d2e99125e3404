/* describe.h: what is recorded of a managed volume, as JSON. Leaves out its parameters, context and
 * mount flags, which may hold a secret. */
#pragma once

#include <jansson.h>

#include "supervisor/state/volume_table.h"

/* JSON's null for another volume, and NULL if memory has run out. */
json_t *managed_describe(const struct volume *volume);

/* Whether its access mode allows no writer. */
bool managed_is_read_only(const struct managed *managed);
