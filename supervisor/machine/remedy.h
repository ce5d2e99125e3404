/* remedy.h: what recovery does about one staging path or target. Pure.
 *
 * A mount that has vanished, or gives I/O errors, is also what a fenced node sees, and a disk that
 * is mounted on two nodes is destroyed. So nothing is mounted again unasked without evidence that
 * the volume is still this node's, or that it can be shared. */
#pragma once

#include "supervisor/machine/machine.h"

enum remedy {
	REMEDY_NONE,
	/* These need no plugin. */
	REMEDY_ADOPT,   /* record the mount that is there */
	REMEDY_PEEL,    /* take copies off */
	REMEDY_OWN,     /* finish applying ownership */
	REMEDY_RELEASE, /* drop the record */
	/* These do. */
	REMEDY_RAISE,
	REMEDY_REPLACE, /* detach by force, then raise */
	REMEDY_LOWER,
	/* These are somebody else's to take. */
	REMEDY_AWAIT_CALLER,
	REMEDY_AWAIT_SECRETS,
	REMEDY_AWAIT_FORCE,
	REMEDY_AWAIT_TARGETS,
	REMEDY_COUNT
};

struct finding {
	enum level level;
	enum phase phase;
	enum sight sight;
	bool wanted;      /* the last word from its caller was "up" */
	bool established; /* its caller has been told that it is up */
	bool mounted, has_copies, ownership_pending;
	bool undoable;  /* nothing shows that it was in use before its first call */
	bool abandoned; /* its caller has removed the directory around it */
	bool has_request, has_secrets;

	bool asked; /* named by the operator, or published by `nssup volume` */
	bool forced;
	bool ephemeral;
	bool shareable;    /* multi-node-writer or read-only */
	bool daemon_died;  /* its own, or that of one of its targets */
	bool live_targets; /* healthy ones of this staging path, or beside this unstaged target */

	/* For a target that has a staging path. */
	bool staged;
	bool staging_holds;  /* it is mounted and healthy, so publishing is only a bind */
	enum remedy staging; /* what is done about it */
};

enum remedy remedy_for(const struct finding *finding);

static inline bool remedy_needs_plugin(enum remedy remedy)
{
	return remedy >= REMEDY_RAISE && remedy <= REMEDY_LOWER;
}

static inline bool remedy_is_ours(enum remedy remedy)
{
	return remedy > REMEDY_NONE && remedy <= REMEDY_LOWER;
}
