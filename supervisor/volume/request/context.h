/* context.h: compares the volume_context of two requests. Pure, but for allocation. */
#pragma once

#include "supervisor/volume/request/request.h"

struct context {
	enum level level;
	struct wire_span request;
};

/* Lists the keys that only one of the two has, or whose values differ, each in quotes. kubelet's
 * keys for a pod do not count. Cuts what does not fit. */
void context_name_differences(char *out, size_t size, struct context a, struct context b);
