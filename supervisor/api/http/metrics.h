/* metrics.h: the page /metrics. It reads the volume table and the mount table, and touches no
 * volume. */
#pragma once

#include "proto/grpc/server.h"
#include "supervisor/api/http/monitor.h"

#define METRICS_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* How the orchestrator's calls have ended, and how long they took. */
struct call_counts;

/* Give it to free() when it has been used. NULL if memory has run out. */
struct call_counts *call_counts_new(void);

/* For grpc_server_observe(), with the counts as its argument. */
grpc_observer_fn call_counts_add;

/* Returns the page, which the caller frees. */
char *metrics_page(const struct monitor_parts *parts, const struct call_counts *calls,
		   const struct mount_table *table, struct err *e);
