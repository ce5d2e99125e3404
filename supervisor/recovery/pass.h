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
	json_t *listed;            /* names or ids */
	const struct volume *only; /* in place of `listed`: one's id may be another's name */
	struct plan_terms plan;
	bool dry_run, forget, prune, impatient;
	bool probe_all, queue_behind; /* probing takes in other filesystems, and busy volumes */
	enum heal_mode heal;
	json_t *secrets;
	struct network_wait *network;
};

/* `steps` is borrowed: the rows of plan.h. */
typedef void pass_done_fn(void *arg, json_t *steps, bool failed);

/* Copies what it needs of `options`. `done` may be NULL, and may be called before this returns,
 * but not if this fails. A listed volume that is not known is ERR_NO_VOLUME. */
int pass_start(struct node *node, const struct pass_options *options, pass_done_fn *done, void *arg,
	       struct err *e);
