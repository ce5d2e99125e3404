/* root.h: the root of a tree, which tells whether the tree is finished. Internal to the engine.
 *
 * Changing the root last is not enough: a walk from A to B that is interrupted leaves a root that
 * looks right for A. So during a walk the root carries an extended attribute for each id that is
 * changing. Where it cannot, the root loses its set-group-ID bit and waits under a stand-in id
 * that is never trusted.
 *
 * Functions that change the root return 0, or -1 with *e filled: e->sys is the filesystem's
 * answer, or 0 if it reported success and did nothing. */
#pragma once

#include "nsutil/own/inode.h"

enum {
	OWN_STAND_IN_ID = 65535 /* -1 in 16 bits, so no account has it */
};

struct own_root {
	const struct ownership_spec *spec;
	const struct own_mount *mount;
	int fd;                 /* borrowed; only own_root_set() takes O_PATH */
	struct own_inode found; /* before any change */
	bool is_marked, has_attributes;
};

/* Whether it was found as the spec asks. */
bool own_root_is_right(const struct own_root *root);
/* Whether it is right and no walk is known to be unfinished. */
bool own_root_is_finished(const struct own_root *root);

/* Marks the root as unfinished, durably, and tries the spec's ids on it. If the filesystem refuses
 * or ignores them, the root is left as it was found. */
int own_root_mark(struct own_root *root, struct err *e);

/* Changes the root as the spec asks, and no more. */
int own_root_set(const struct own_root *root, struct err *e);
/* Changes it and takes the marks off. */
int own_root_finish(const struct own_root *root, struct err *e);
/* Changes a marked root as far as it can be without looking finished, so that one bad entry does
 * not shut the workload out. */
int own_root_finish_partly(const struct own_root *root, struct err *e);
