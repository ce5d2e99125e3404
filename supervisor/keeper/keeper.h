/* keeper.h: the process that serves a FUSE mount of its own from a plugin's, and holds its requests
 * while that has no daemon (docs/internals/keeper.md). It ends with its last mount. */
#pragma once

#include "nsutil/err.h"

/* A keeper that nssup starts itself is this program, with this argument and this descriptor. */
#define KEEPER_ARGUMENT "--internal-keeper"
enum {
	KEEPER_SOCKET_FD = 3
};

/* Makes this process a keeper, which waits for START on `socket`. Returns an exit status. */
int keeper_main(int socket);

/* Leaves the calling process, which has one thread, with its descriptors and what it needs to act
 * on them for any user. Its root and working directory become its own /proc/self/fd (confine.c). */
int keeper_confine(struct err *e);

/* `nssup keeper`: makes a keeper for each socket that is sent to `path` with one byte. Returns only
 * when it is told to stop, or with -1 (service.c). */
int keeper_serve(const char *path, struct err *e);
