/* endpoint.h: where the plugin's socket lies.
 *
 * Unless --plugin-socket names it, it is STATE_DIR/plugin/csi.sock: that is writable under a
 * read-only root, no orchestrator looks there, and the state's lock makes it ours alone. Where
 * that is too long for a socket, or takes no writes, a directory in /run, /dev/shm or /tmp is named
 * after the state directory's inode, so the next start uses it again. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>
#include <sys/un.h>

#include "nsutil/err.h"

#define ENDPOINT_PATH_SIZE sizeof(((struct sockaddr_un *)0)->sun_path)

struct endpoint {
	char socket[ENDPOINT_PATH_SIZE];      /* absolute */
	char private_dir[ENDPOINT_PATH_SIZE]; /* "" unless it is ours to remove */
};

/* Takes the socket that the user named. Creates nothing. */
int endpoint_named(struct endpoint *endpoint, const char *socket, struct err *e);
/* Makes the private directory. The caller holds the lock of `state_dir`. */
int endpoint_private(struct endpoint *endpoint, const char *state_dir, bool state_dir_unusable,
		     struct err *e);
/* Takes a private directory that is not on the state disk. A failure changes nothing. */
int endpoint_move(struct endpoint *endpoint, const char *state_dir, struct err *e);
/* Finds the socket that the plugin of a supervisor of `state_dir` has made there. */
bool endpoint_find(char socket[PATH_MAX], const char *state_dir);
/* Removes the private directory, if there is one and it is empty. */
void endpoint_close(struct endpoint *endpoint);

/* Such a directory for the control socket, which the plugin must not find beside its own. */
int endpoint_control_dir(char dir[ENDPOINT_PATH_SIZE], const char *state_dir, bool create,
			 struct err *e);

/* Like remove(), but on a disk that is frozen it gives up after a second, with ETIMEDOUT. */
int endpoint_remove(const char *path);
/* Removes the socket if it is there. Any other kind of file is left, and is an error. */
int endpoint_remove_socket(const char *socket, struct err *e);
/* The process that listens on the socket, or 0 if there is none that we can see. */
pid_t endpoint_server_pid(const char *socket);
