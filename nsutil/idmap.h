/* idmap.h: the user or group ids of a user namespace, as the host numbers them. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "nsutil/err.h"

struct idmap;

/* Reads "uid_map" or "gid_map" in the /proc directory of a process that is in another user
 * namespace than the caller. The caller frees the result. */
struct idmap *idmap_read(int process_dir, const char *name, struct err *e);

/* Turns an id of the namespace into the host's. False if it has none. A NULL map changes no id. */
bool idmap_translate(const struct idmap *map, id_t *id);

/* The host's id for the namespace's root, or for its lowest id if it has no root. */
id_t idmap_root(const struct idmap *map);

/* Two ids that change places in an ID-mapped mount. If they are equal, no id changes. */
struct id_swap {
	id_t on_disk, shown;
};

enum {
	IDMAP_SWAP_TEXT_SIZE = 5 * 33 + 1
};

/* The text of a uid_map or gid_map that has every id, and exchanges those two. */
void idmap_format_swap(char text[IDMAP_SWAP_TEXT_SIZE], struct id_swap swap);
