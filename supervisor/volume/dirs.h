/* dirs.h: makes the directories that a call needs, and removes exactly those again.
 *
 * A directory is recorded before it is made. It may come to serve several volumes, so it is removed
 * only when no path is left at or beneath it. One that is not empty by then becomes an orphan. */
#pragma once

#include "supervisor/volume/op.h"

enum {
	DIRS_PAUSE_MS = 5
};

/* Whether a directory on the way to `path` is being removed just now. If so, ask again after
 * DIRS_PAUSE_MS. */
bool dirs_are_changing(const struct volume_table *volumes, const char *path);

/* Records what dirs_make() will create for a path that was seen as `before`. The records become
 * durable with the path's own. */
int dirs_plan(struct op *op, const struct volume_path *vpath, const struct observation *before);
/* Starts a job, if anything is missing. */
int dirs_make(struct op *op, const struct volume_path *vpath, const struct observation *before);

/* Removes what nssup made of `path` and its parents, as far as it can. */
int dirs_remove(struct op *op, const char *path);
