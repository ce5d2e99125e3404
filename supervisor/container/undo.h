/* undo.h: the steps that a preparation has taken, so that a failure can take them back.
 *
 * Each step is noted before it is taken, in the namespace where it is taken. Paths, tables and
 * shared binds are borrowed until undo_finish(). */
#pragma once

#include "nsutil/mount/shared_bind.h"

struct undo {
	const struct mntns *ns;
	struct undo_step *last;
};

/* What is missing of `path` is about to be created. */
int undo_note_dirs(struct undo *undo, const char *path, struct err *e);
/* mount_share() is about to be called. */
int undo_note_sharing(struct undo *undo, const struct mount_table *before, const char *path,
		      struct err *e);
int undo_note_shared_bind(struct undo *undo, struct shared_bind *share, struct err *e);
/* The directory's owner, group or mode is about to change. */
int undo_note_ownership(struct undo *undo, const char *path, struct err *e);

/* If `result` is negative, takes the steps back, and adds to *e what could not be. Else makes them
 * final. Returns `result`. */
int undo_finish(struct undo *undo, int result, struct err *e);
