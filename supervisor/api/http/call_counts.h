/* call_counts.h: how the orchestrator's calls have ended, and how long they took.
 *
 * Methods that CSI does not define count as one, so no caller can add a label. */
#pragma once

#include <stdio.h>

#include "proto/grpc/server.h"

struct call_counts;

/* Give it to free() when it has been used. NULL if memory has run out. */
struct call_counts *call_counts_new(void);

/* For grpc_server_observe(), with the counts as its argument. */
grpc_observer_fn call_counts_add;

/* Writes them in Prometheus's text format. */
void call_counts_write(const struct call_counts *counts, FILE *out);
