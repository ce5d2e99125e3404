/* fuse.h: tells that a FUSE daemon has ended, whoever its parent is, and sends no request. */
#pragma once

#include <sys/types.h>

#include "nsutil/mntns.h"

enum fuse_connection {
	FUSE_CONNECTION_UNKNOWN, /* it is no FUSE mount, or that cannot be told */
	FUSE_CONNECTION_OPEN,
	FUSE_CONNECTION_ENDED
};

/* A detached mount of fusectl, or -1. It needs Linux 5.2. */
int fuse_connections_open(void);
/* The same, but borrowed: it stays open for the life of the process. */
int fuse_connections_kept(void);
/* Of the filesystem on that device. `connections` is fusectl's root, or -1. */
enum fuse_connection fuse_connection_state(int connections, dev_t device);
/* That in two steps. The file can be read only once. */
int fuse_connection_open(int connections, dev_t device);
enum fuse_connection fuse_connection_read(int fd);

/* A descriptor that becomes readable when anybody closes the namespace's /dev/fuse, which is a
 * moment before the kernel ends that connection. */
int fuse_closes_open(const struct mntns *ns, struct err *e);
void fuse_closes_drain(int fd);
