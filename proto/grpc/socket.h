/* socket.h: Unix stream sockets, by paths of any length.
 *
 * An address is a path, with or without "unix://" or "unix:" before it. A path too long for
 * sockaddr_un needs /proc. Descriptors are non-blocking and close-on-exec. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "nsutil/err.h"

/* The path within `address`. */
const char *grpc_socket_path(const char *address);

/* Listens on a new socket file with `mode`, less the umask, in a directory that exists. It replaces
 * a socket that nobody listens on. A live socket, or a file of another type, stays as it is and
 * gives ERR_CONFLICT. The caller removes the file when it is done. */
int grpc_socket_listen(const char *address, mode_t mode, struct err *e);

/* Whether `path` is still the file that lstat() found there, and not somebody else's socket. */
bool grpc_socket_is_at(const char *path, const struct stat *identity);

/* Never blocks. Failure is ERR_PLUGIN_DOWN, with e->sys ENOENT or ECONNREFUSED if nobody listens
 * and EAGAIN if the listener's queue is full. */
int grpc_socket_connect(const char *address, struct err *e);

/* The same with `root_fd`, unless it is -1, for "/": no symlink leads out of it. A socket that this
 * process itself listens on counts as absent. */
int grpc_socket_connect_in(int root_fd, const char *address, struct err *e);
