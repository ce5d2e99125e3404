/* recover_volume.h: recovers one volume: inspects every path, plans, and takes the steps. */
#pragma once

#include "supervisor/recovery/network.h"
#include "supervisor/recovery/rows.h"

struct recovery_terms {
	struct plan_terms plan;
	bool dry_run, forget;
	bool fuse_only;  /* other filesystems are probed only if they failed last time */
	bool background; /* see struct op */
	bool heal_workloads;
	bool skip_busy; /* a volume that stays busy is reported, not waited for */
	struct wire_span secrets;
	struct network_wait *network;

	/* `paused`, if set, comes once, when the work ends or begins a long wait. `done` comes
	 * after it, and may take the rows. */
	void (*paused)(void *arg);
	void (*done)(void *arg, struct volume *volume, struct recovery_rows *rows, bool failed);
	void *arg;
};

/* Borrows what `terms` points to until `done`. On failure nothing is called. */
int recover_volume(struct node *node, struct volume *volume, const struct recovery_terms *terms,
		   struct err *e);

/* Drops the volume from the table, and leaves its paths mounted (forget.c). The directories that
 * nssup made for it, and its targets, become orphans, so that --prune can remove them. */
int forget_volume(struct op *op);
