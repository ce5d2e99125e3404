/* metrics.h: the page /metrics. It reads the volume table and the mount table, and touches no
 * volume. */
#pragma once

#include "supervisor/api/http/call_counts.h"
#include "supervisor/api/http/monitor.h"

#define METRICS_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* Returns the page, which the caller frees. */
char *metrics_page(const struct monitor_parts *parts, const struct call_counts *calls,
		   struct err *e);
