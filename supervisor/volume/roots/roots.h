/* roots.h: where staging paths and targets may lie.
 *
 * If only one kind of root is given it serves for both. With none at all, any path is allowed and
 * no propagation is changed. */
#pragma once

#include <limits.h>

#include "nsutil/mntns.h"
#include "proto/wire.h"
#include "supervisor/config/settings.h"
#include "supervisor/state/machine.h"

enum {
	ROOTS_MAX = 16
};

struct root {
	char *name; /* as configured */
	char *path; /* with symlinks resolved */
	enum level level;
	bool optional;
	bool read_only; /* an optional one that the container was not given, and cannot make */
};

struct roots {
	const struct preset *preset;
	struct root list[ROOTS_MAX];
	size_t count;
	char *dropped; /* the name of an optional target root that does not propagate, or NULL */
};

/* Takes the given lists, or the preset's for one that is empty, and resolves them in `ns`. Changes
 * nothing. Call roots_clear() even if it fails. */
int roots_resolve(struct roots *roots, const struct mntns *ns, const struct preset *preset,
		  const struct text_list *staging, const struct text_list *targets, struct err *e);
void roots_clear(struct roots *roots);

/* Gives the name under which the kernel knows a caller's path, which must lie strictly beneath a
 * root for that level. ERR_INVALID names the path and the roots. Touches no file. */
int roots_match(const struct roots *roots, enum level level, struct wire_span path,
		char out[PATH_MAX], struct err *e);
/* Puts the path and the roots around the reason in *e. Returns -1. */
int roots_refuse(const struct roots *roots, enum level level, struct wire_span path, struct err *e);

/* The first root given for that level, or NULL. */
const struct root *roots_first(const struct roots *roots, enum level level);
