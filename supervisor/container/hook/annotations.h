/* annotations.h: options from a container's nssup.* annotations.
 *
 * Whoever starts the container writes them, and under podman so can its image. So only listed
 * options may be set, and a path of the host must lie in a directory of --allow-host-dir. */
#pragma once

#include <jansson.h>

#include "supervisor/config/settings.h"

/* Returns `annotations`, or NULL if they are a Kubernetes pod's and the hook is not to heed those.
 */
json_t *annotations_that_count(const struct settings *settings, json_t *annotations);

/* Whether there is one with a value. Both take NULL for no annotations. */
bool annotations_ask(json_t *annotations);
/* Sets the options, and configures the log by them. */
int annotations_apply(struct settings *settings, json_t *annotations, struct err *e);
