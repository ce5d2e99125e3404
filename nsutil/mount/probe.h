/* probe.h: sends a mounted filesystem a request. It may hang, so call it from a worker. */
#pragma once

#include <stdbool.h>

struct mount_probe {
	int error; /* 0, or the errno by which it shows that it has failed */
	/* The kernel has ended its FUSE connection. No errno tells that: a daemon that has lost its
	 * servers may answer ENOTCONN too. */
	bool daemon_gone;
	bool dead; /* that, or any other failure that only a new mount can end */
};

struct mount_probe mount_probe(const char *path);
