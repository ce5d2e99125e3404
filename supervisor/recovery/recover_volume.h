/* recover_volume.h: recovers one volume: looks at every path, plans, and takes the steps. */
#pragma once

#include "supervisor/recovery/network.h"
#include "supervisor/recovery/plan.h"

struct recovery_terms {
	struct plan_terms plan;
	bool dry_run, forget;
	bool fuse_only; /* other filesystems are not asked for a sign of life */
	bool heal_workloads;
	bool impatient; /* a volume that stays busy is reported, not waited for */
	struct wire_span secrets;
	struct network_wait *network;

	/* `paused` comes once, when the work ends or begins a long wait; `done` after it, and
	 * borrows `rows`. */
	void (*paused)(void *arg);
	void (*done)(void *arg, json_t *rows, bool failed);
	void *arg;
};

/* Borrows `terms` until `done`. On failure nothing is called. */
int recover_volume(struct node *node, struct volume *volume, const struct recovery_terms *terms,
		   struct err *e);
