/* spec.h: what a tree's ownership should be, and how users spell that. Pure functions.
 *
 * An ownership spec is plain data, and one that is all zero asks for nothing. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "nsutil/err.h"
#include "nsutil/idmap.h"

enum own_change {
	OWN_CHANGE_ALWAYS,
	OWN_CHANGE_ON_ROOT_MISMATCH,
	OWN_CHANGE_ROOT_ONLY
};

enum own_method {
	OWN_METHOD_WALK,
	OWN_METHOD_MAP,
	OWN_METHOD_AUTO
};

struct ownership_spec {
	bool has_owner, has_group, has_mode;
	uid_t owner; /* of every entry; changes no mode bit */
	gid_t group; /* of every entry, with the mode bits that kubelet adds for fsGroup */
	mode_t mode; /* of the root alone, exactly */
	enum own_change change;
	enum own_method method;
	bool group_only_by_map; /* no walk may give the tree this group */
};

/* The ids that an ID-mapped mount exchanges (map.h). All zero is none. */
struct own_map {
	struct id_swap owner, group;
};

static inline bool own_map_is_empty(const struct own_map *map)
{
	return map->owner.on_disk == map->owner.shown && map->group.on_disk == map->group.shown;
}

static inline bool own_map_has_root(const struct own_map *map)
{
	return (map->owner.on_disk == 0) != (map->owner.shown == 0) ||
	       (map->group.on_disk == 0) != (map->group.shown == 0);
}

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
/* walk, map or auto, in any letter case. */
int own_parse_method(const char *name, const char *text, enum own_method *method, struct err *e);

const char *own_change_name(enum own_change change);
const char *own_method_name(enum own_method method);
