/* spawn.h: starts the plugin once, confined, and ties its life to ours.
 *
 * The plugin leads a session and process group of its own, so that a terminal's signals reach
 * nssup alone. It keeps standard input, output and error, and no other descriptor. */
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include "nsutil/err.h"
#include "policy/confine.h"
#include "policy/sandbox/sandbox.h"

enum {
	SPAWN_CANNOT_RUN = 126,
	SPAWN_NOT_FOUND = 127
};

struct spawn_options {
	char *const *argv;  /* "{endpoint}" anywhere in an argument stands for unix://SOCKET */
	const char *socket; /* absolute */
	struct confinement *confinement;
	struct rlimit open_files;
	const char *node_name;         /* for "{node}" in an argument; NULL for the host name */
	const struct sandbox *sandbox; /* NULL for none */
	/* Is given the seccomp listener of each start that has one. */
	void (*take_listener)(void *arg, int listener);
	void *arg;
};

struct spawned {
	pid_t pid;
	/* When these close, however nssup ends, the kernel kills the plugin's process group. Any
	 * other child of nssup must close its copies. */
	int kill_pipe[2];
	int report_fd; /* readable when the start has made progress */
};

#define SPAWNED_NONE ((struct spawned){ .kill_pipe = { -1, -1 }, .report_fd = -1 })

enum spawn_progress {
	SPAWN_UNDER_WAY,
	SPAWN_EXECUTED,
	SPAWN_FAILED /* the child exits with SPAWN_NOT_FOUND or SPAWN_CANNOT_RUN */
};

/* Forks the child that is to become the plugin, and does not wait for it. The caller reaps it. */
int spawn_plugin(const struct spawn_options *options, struct spawned *plugin, struct err *e);
/* Never blocks. Fills *e for SPAWN_FAILED. */
enum spawn_progress spawn_read_progress(const struct spawn_options *options,
					const struct spawned *plugin, struct err *e);

/* Closes the descriptors without killing what is left of the process group. Sets pid to 0. */
void spawn_release(struct spawned *plugin);
