#include "proto/grpc/socket.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/path.h"

const char *grpc_socket_path(const char *address)
{
	static const char *const schemes[] = { "unix://", "unix:" };

	for (size_t i = 0; i < ARRAY_SIZE(schemes); i++)
		if (!strncasecmp(address, schemes[i], strlen(schemes[i])))
			return address + strlen(schemes[i]);
	return address;
}

static int new_socket(void)
{
	return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* False if the path does not fit. */
static bool set_address(struct sockaddr_un *address, const char *path)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return memccpy(address->sun_path, path, '\0', sizeof address->sun_path);
}

static int connect_path(const char *path)
{
	struct sockaddr_un address;
	AUTO_FD int file = -1;
	AUTO_FD int fd = new_socket();

	if (fd < 0)
		return -1;
	/* An empty sun_path would name an abstract socket; open() refuses it. */
	if (!set_address(&address, path) || !*path) {
		file = open(path, O_PATH | O_CLOEXEC);
		if (file < 0)
			return -1;
		snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", file);
	}
	return connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -1 : fd_take(&fd);
}

int grpc_socket_connect(const char *address, struct err *e)
{
	const char *path = grpc_socket_path(address);
	int fd = connect_path(path);

	return fd >= 0 ? fd : err_set(e, ERR_PLUGIN_DOWN, errno, "cannot connect to '%s'", path);
}

int grpc_socket_connect_in(int root_fd, const char *address, struct err *e)
{
	const char *path = grpc_socket_path(address);
	struct ucred server = { 0 };
	socklen_t size = sizeof server;
	char pinned[32];

	if (root_fd < 0)
		return grpc_socket_connect(address, e);

	AUTO_FD int file = path_open_in_root(root_fd, path, O_PATH);
	snprintf(pinned, sizeof pinned, "/proc/self/fd/%d", file);

	AUTO_FD int fd = file < 0 ? -1 : connect_path(pinned);
	if (fd < 0 || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &server, &size) < 0)
		return err_set(e, ERR_PLUGIN_DOWN, errno, "cannot connect to '%s' in the container",
			       path);
	if (server.pid == getpid())
		return err_set(e, ERR_PLUGIN_DOWN, 0, "'%s' in the container is nssup's own socket",
			       path);
	return fd_take(&fd);
}

static int remove_stale(const char *path, struct err *e)
{
	struct stat status;

	if (lstat(path, &status) < 0)
		return errno == ENOENT ? 0 : err_sys(e, "cannot examine it");
	if (!S_ISSOCK(status.st_mode))
		return err_set(e, ERR_CONFLICT, 0,
			       "it exists and is not a socket; move it or choose another path");

	AUTO_FD int probe = connect_path(path);
	if (probe >= 0 || errno == EAGAIN || errno == EPROTOTYPE)
		return err_set(e, ERR_CONFLICT, 0,
			       "another process listens there; stop it or choose another path");
	if (errno != ECONNREFUSED && errno != ENOENT)
		return err_sys(e, "cannot tell whether the socket there is in use");
	if (unlink(path) < 0 && errno != ENOENT)
		return err_sys(e, "cannot remove the stale socket");
	return 0;
}

static int bind_path(int fd, const char *path)
{
	struct sockaddr_un address;

	if (set_address(&address, path))
		return bind(fd, (struct sockaddr *)&address, sizeof address);

	/* Even the last component may be too long: bind a short name beside it, and link that. */
	const char *slash = strrchr(path, '/');
	AUTO_FREE char *parent = slash ? strndup(path, slash + 1 - path) : strdup(".");
	AUTO_FD int directory = parent ? open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
	struct stat status;

	if (directory < 0 || fstat(fd, &status) < 0)
		return -1;
	snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/.nssup-%llx",
		 directory, (unsigned long long)status.st_ino);
	if (bind(fd, (struct sockaddr *)&address, sizeof address) < 0)
		return -1;

	int result = link(address.sun_path, path);
	int cause = errno;
	unlink(address.sun_path);
	errno = cause;
	return result;
}

int grpc_socket_listen(const char *address, mode_t mode, struct err *e)
{
	const char *path = grpc_socket_path(address);

	if (!*path)
		return err_set(e, ERR_INVALID, 0, "the socket address '%s' has no path", address);
	if (remove_stale(path, e) < 0)
		return err_wrap(e, "cannot listen on '%s'", path);

	/* The file takes the socket's mode, so it is never more open than was asked. */
	AUTO_FD int fd = new_socket();
	if (fd < 0 || fchmod(fd, mode) < 0 || bind_path(fd, path) < 0 || listen(fd, SOMAXCONN) < 0)
		return err_sys(e, "cannot listen on '%s'", path);
	return fd_take(&fd);
}

bool grpc_socket_is_at(const char *path, const struct stat *identity)
{
	struct stat found;

	return lstat(path, &found) == 0 && found.st_dev == identity->st_dev &&
	       found.st_ino == identity->st_ino;
}
