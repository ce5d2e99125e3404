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
};

/* Returns 0 once the command has been executed; the caller reaps it. Otherwise fills *e, leaves
 * no process but one that hangs and has been sent SIGKILL, and returns SPAWN_NOT_FOUND or
 * SPAWN_CANNOT_RUN. */
int spawn_plugin(const struct spawn_options *options, struct spawned *plugin, struct err *e);

/* Closes kill_pipe without killing what is left of the process group. Sets pid to 0. */
void spawn_release(struct spawned *plugin);
