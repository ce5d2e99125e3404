/* grants.h: what a profile lets the mount broker do, as plain data that can go to a worker. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "nsutil/err.h"

enum grant_kind {
	GRANT_FILESYSTEM,  /* a type, without its subtype */
	GRANT_DEVICE,      /* a pattern for the kernel's name of a device, such as "loop*" */
	GRANT_DIRECTORY,   /* a clean path, at or beneath which bind sources may lie */
	GRANT_FLAG,        /* "suid" or "dev" */
	GRANT_IOCTL,       /* a name from ioctls.h */
	GRANT_WORKING_DIR, /* a clean path, beneath which a controller may mount a filesystem */
	GRANT_KIND_COUNT
};

enum {
	GRANTS_SIZE = 2048
};

/* All zeros is an empty set. Each entry is a byte for its kind, its name and a NUL. */
struct grants {
	char packed[GRANTS_SIZE];
};

/* The key under `broker` that lists each kind. */
extern const char *const grant_keys[GRANT_KIND_COUNT];

/* Writes a name from a profile in its one spelling. ERR_INVALID if it is no name of that kind. */
int grants_normalize(enum grant_kind kind, const char *text, char out[PATH_MAX], struct err *e);

/* Adds it unless it is there. False if there is no room. */
bool grants_add(struct grants *grants, enum grant_kind kind, const char *name);
/* The name of that kind that follows `name`, the first if that is NULL, or NULL after the last. */
const char *grants_next(const struct grants *grants, enum grant_kind kind, const char *name);
/* Whether some grant matches this type, device name, path, flag or ioctl. */
bool grants_allow(const struct grants *grants, enum grant_kind kind, const char *thing);

#define GRANTS_FOREACH(name, grants, kind)                                                         \
	for (const char *(name) = grants_next(grants, kind, NULL); name;                           \
	     (name) = grants_next(grants, kind, name))
