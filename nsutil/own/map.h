/* map.h: gives a mount its ownership by an ID map, which writes nothing on the volume.
 *
 * A map swaps the ids of the tree's root with the requested ones, and leaves all others alone. A
 * mount that swaps id 0 is read-only, and the kernel keeps it so in every copy.
 *
 * These are for a worker that is inside `ns`: they fork, and change the working directory. An
 * ERR_STATE that is not temporary names why the mount cannot be mapped, and has changed nothing. */
#pragma once

#include "nsutil/mntns.h"
#include "nsutil/own/spec.h"

struct own_map_plan {
	struct own_map map;
	struct err why; /* unless it fits */
	bool fits;      /* if not, only a walk can give the tree its ownership */
};

/* Tries whether the mount at `path` takes a map, and judges its root. For a `reader`, or on a
 * read-only mount, a tree that does not fit is a failure, since it cannot be walked. */
int own_map_plan(const struct mntns *ns, const char *path, const struct ownership_spec *spec,
		 bool reader, struct own_map_plan *plan, struct err *e);

/* A private clone of the mount at `path` that has the map, and is attached nowhere. */
int own_map_clone(const struct mntns *ns, const char *path, const struct own_map *map,
		  struct err *e);

/* Replaces the top layer at `path` with such a clone, unless it is ID-mapped already. With `alone`,
 * the layers beneath go too. */
int own_map_apply(const struct mntns *ns, const char *path, const struct own_map *map, bool alone,
		  struct err *e);

/* Mounts such a clone of `source` on `path`, unless something is mounted there. */
int own_map_attach(const struct mntns *ns, const char *source, const char *path,
		   const struct own_map *map, struct err *e);
