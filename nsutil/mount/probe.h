/* probe.h: sends a mounted filesystem a request. It may hang, so call it from a worker. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum probe_finding {
	PROBE_WORKS,
	PROBE_INCONCLUSIVE, /* the request could not be made */
	PROBE_UNREACHABLE,  /* it has lost its server, and may find it again */
	PROBE_FAILING,      /* it answers with errors that may pass */
	PROBE_READ_ONLY,    /* it refuses writes, though no flag says so */
	/* The rest last until it is mounted anew. */
	PROBE_IO_ERROR,
	PROBE_STALE,      /* the directory that it shows has been removed */
	PROBE_DAEMON_GONE /* the kernel has ended its FUSE connection */
};

/* A keeper that answers statfs() from memory gives this as the longest name. */
enum {
	PAUSED_NAME_MAX = 1019
};

struct mount_probe {
	enum probe_finding finding;
	int error;
	bool dead; /* it is one of those that last */
};

struct mount_probe mount_probe(const char *path);
/* If `fd` is -1, errno says why the mount could not be opened. */
struct mount_probe mount_probe_fd(int fd);

/* Of the filesystem that `fd` is on, or 0. Never hangs. */
dev_t mount_device_of(int fd);
