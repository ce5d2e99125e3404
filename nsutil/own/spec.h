/* spec.h: what a tree's ownership should be, and how users spell that. Pure functions.
 *
 * An ownership spec is plain data, and one that is all zero asks for nothing. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "nsutil/err.h"

enum own_change {
	OWN_CHANGE_ALWAYS,
	OWN_CHANGE_ON_ROOT_MISMATCH,
	OWN_CHANGE_ROOT_ONLY
};

struct ownership_spec {
	bool has_owner, has_group, has_mode;
	uid_t owner; /* of every entry; changes no mode bit */
	gid_t group; /* of every entry, with the mode bits that kubelet adds for fsGroup */
	mode_t mode; /* of the root alone, exactly */
	enum own_change change;
};

static inline bool ownership_spec_is_empty(const struct ownership_spec *spec)
{
	return !spec->has_owner && !spec->has_group && !spec->has_mode;
}

bool ownership_spec_equal(const struct ownership_spec *a, const struct ownership_spec *b);

/* The parsers return 0, or -1 with an ERR_INVALID that begins with `name`, such as "--owner" or
 * "nssup.owner", and the output untouched. They ignore white space around the text. */

/* A user or group id: decimal, 0 to 4294967294. */
int own_parse_id(const char *name, const char *text, id_t *id, struct err *e);
/* Octal, 0 to 7777, with or without a leading 0 or 0o. */
int own_parse_mode(const char *name, const char *text, mode_t *mode, struct err *e);
/* Always, OnRootMismatch or RootOnly, in any letter case. */
int own_parse_change(const char *name, const char *text, enum own_change *change, struct err *e);

const char *own_change_name(enum own_change change);
