/* container_socket.h: where in a container its plugin's socket is. */
#pragma once

#include <limits.h>

#include "nsutil/mntns.h"

/* `given` is a path in the container. If its directory is not there, but is one of the host's that
 * is mounted in the container, *out is the container's name for it. So the socket is always
 * reached from the container's root, and a symlink in its place leads nowhere else. */
int socket_locate(const struct mntns *ns, const char *given, char out[PATH_MAX], struct err *e);

/* Whether `path` in the container is the file that the host calls `host_path`. */
bool socket_is_host_file(const struct mntns *ns, const char *path, const char *host_path);
