/* monitor.h: /healthz, /readyz and /metrics, on --http-endpoint.
 *
 * However many clients ask, the plugin has one Probe of ours at a time, and the metrics are worked
 * out a few times a second at most. Nothing here touches a volume. */
#pragma once

#include "supervisor/api/csi/router.h"
#include "supervisor/api/registrar.h"
#include "supervisor/plugin/process.h"
#include "supervisor/volume/node.h"

struct monitor;

/* All of them must outlive the monitor. */
struct monitor_parts {
	struct node *node;                  /* with a link */
	struct router *router;              /* whose calls are counted */
	struct plugin_process *process;     /* may be NULL */
	struct registrar *const *registrar; /* may point to NULL */
};

struct monitor *monitor_new(const struct monitor_parts *parts, const char *endpoint, struct err *e);
/* Takes NULL. */
void monitor_free(struct monitor *monitor);
