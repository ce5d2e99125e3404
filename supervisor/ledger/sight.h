/* sight.h: holds a site's record against a view from the kernel. No system call but the one that
 * tells whether a device is local. */
#pragma once

#include "nsutil/err.h"
#include "supervisor/ledger/ledger.h"

/* One look at a site. */
struct sighting {
	struct mount_view view;
	unsigned probed; /* stacks of the view that have been asked for a sign of life */
	bool from_table; /* the path itself could not be reached... */
	struct err why;  /* ...for this reason */
};

enum sight site_sight(const struct site *site, const struct mount_view *view);

/* What was noticed holds for the mount that was there then, and no other. */
void site_expire_ailment(struct site *site, const struct mount_view *view);

/* Whether something is there that a workload could be using. */
bool site_is_live(const struct site *site, const struct mount_view *view);

/* A stack that is higher than the plugin made it, or NULL. */
const struct mount_stack *site_excess(const struct site *site, const struct mount_view *view);

bool view_has_fuse(const struct mount_view *view);
bool view_has_copies(const struct mount_view *view);

/* Makes the view the site's record. Returns 1 if that changed it, 0 if not, or -1. */
int site_record_mounts(struct site *site, const struct mount_view *view, struct err *e);

/* Takes the site for up, as the view shows it, though no call has said so. */
int site_adopt(struct site *site, const struct mount_view *view, struct err *e);

/* Whether one of the site's recorded mounts shows this directory of this filesystem. */
bool site_shows(const struct site *site, dev_t device, uint64_t root_hash);
