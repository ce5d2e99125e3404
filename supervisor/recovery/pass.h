/* pass.h: one round of recovery over many volumes, a few at a time. */
#pragma once

#include "supervisor/recovery/recover_volume.h"

enum pass_scope {
	PASS_SUSPECTS, /* those that the mount table does not vouch for, and FUSE ones */
	PASS_ALL,
	PASS_LISTED,
	PASS_REFUSED, /* those with a path that was refused, and of them only such paths */
	/* For probing in the background, by what volumes did last time. */
	PASS_UNPROBED,
	PASS_RESPONSIVE,
	PASS_HUNG
};

struct pass_options {
	enum pass_scope scope;
	const struct text_list *listed; /* names or ids */
	struct recovery_terms terms;    /* but for `fuse_only` and the callbacks */
	bool prune;
	bool probe_all;    /* probing takes in other filesystems than FUSE... */
	bool queue_behind; /* ...and volumes with other work, for which the pass does not wait */
};

/* `rows` is borrowed. */
typedef void pass_done_fn(void *arg, const struct recovery_rows *rows, bool failed);

/* Copies what it needs of `options`. `done` may be NULL, and may be called before this returns,
 * but not if this fails. A listed volume that is not known is ERR_NO_VOLUME. */
int pass_start(struct node *node, const struct pass_options *options, pass_done_fn *done, void *arg,
	       struct err *e);

/* Probes one volume's FUSE mounts, with no wait for the probes of others. */
void pass_probe_suspect(struct node *node, struct volume *volume);
