/* pass.h: one round of recovery over many volumes, a few at a time. */
#pragma once

#include "supervisor/recovery/recover_volume.h"

enum pass_scope {
	PASS_SUSPECTS, /* those that the mount table does not vouch for, and FUSE ones */
	PASS_ALL,
	PASS_LISTED,
	PASS_REFUSED, /* those with a path that was refused, and of them only such paths */
	/* For probing: volumes with a FUSE mount, by what they did last time. */
	PASS_RESPONSIVE,
	PASS_HUNG
};

struct pass_options {
	enum pass_scope scope;
	const struct text_list *listed; /* names or ids */
	struct recovery_terms terms;    /* but for `fuse_only` and the callbacks */
	bool prune;
	bool probe_all, queue_behind; /* probing takes in other filesystems, and busy volumes */
};

/* `rows` is borrowed. */
typedef void pass_done_fn(void *arg, const struct recovery_rows *rows, bool failed);

/* Copies what it needs of `options`. `done` may be NULL, and may be called before this returns,
 * but not if this fails. A listed volume that is not known is ERR_NO_VOLUME. */
int pass_start(struct node *node, const struct pass_options *options, pass_done_fn *done, void *arg,
	       struct err *e);
