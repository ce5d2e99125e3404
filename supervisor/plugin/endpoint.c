#include "supervisor/plugin/endpoint.h"

#include <stdint.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/path.h"
#include "proto/grpc/socket.h"

#define PRIVATE_DIR "plugin"
#define SOCKET_NAME "csi.sock"

int endpoint_named(struct endpoint *endpoint, const char *socket, struct err *e)
{
	bool relative = socket[0] != '/';
	AUTO_FREE char *cwd = relative ? getcwd(NULL, 0) : NULL;

	*endpoint = (struct endpoint){ 0 };
	if (relative && !cwd)
		return err_sys(e, "cannot find the current directory");
	if (snprintf(endpoint->socket, ENDPOINT_PATH_SIZE, "%s%s%s", relative ? cwd : "",
		     relative ? "/" : "", socket) >= (int)ENDPOINT_PATH_SIZE)
		return err_set(e, ERR_INVALID, 0,
			       "--plugin-socket: the full path of '%s' is longer than %zu bytes",
			       socket, ENDPOINT_PATH_SIZE - 1);
	return 0;
}

/* Anyone may have made a name in /tmp, so a directory must prove to be ours. */
static int check_directory(const struct endpoint *candidate, struct err *e)
{
	struct stat found;

	if (lstat(candidate->private_dir, &found) < 0)
		return err_sys(e, "cannot find '%s'", candidate->private_dir);
	if (!S_ISDIR(found.st_mode) || found.st_uid != geteuid() || (found.st_mode & S_IWOTH))
		return err_set(e, ERR_STATE, 0, "'%s' is not a private directory of ours",
			       candidate->private_dir);
	return 0;
}

static int try_directory(struct endpoint *endpoint, const char *parent, const char *name,
			 bool create, struct err *e)
{
	struct endpoint candidate;

	if (snprintf(candidate.private_dir, ENDPOINT_PATH_SIZE, "%s/%s", parent, name) >=
		    (int)ENDPOINT_PATH_SIZE ||
	    snprintf(candidate.socket, ENDPOINT_PATH_SIZE, "%s/" SOCKET_NAME,
		     candidate.private_dir) >= (int)ENDPOINT_PATH_SIZE)
		return err_set(e, ERR_INVALID, ENAMETOOLONG, "'%s/%s'", parent, name);
	if (create && mkdir(candidate.private_dir, 0700) < 0 && errno != EEXIST)
		return err_sys(e, "cannot create '%s'", candidate.private_dir);
	if (check_directory(&candidate, e) < 0)
		return -1;
	*endpoint = candidate;
	return 0;
}

static int choose_directory(struct endpoint *endpoint, const char *state_dir, bool create,
			    struct err *e)
{
	static const char *const fallbacks[] = { "/run", "/dev/shm", "/tmp" };
	AUTO_FREE char *state = realpath(state_dir, NULL);
	struct stat identity;
	struct err ignored;
	char name[64];

	*endpoint = (struct endpoint){ 0 };
	if (!state || stat(state, &identity) < 0)
		return err_sys(e, "cannot resolve '%s'", state_dir);
	if (try_directory(endpoint, state, PRIVATE_DIR, create, e) == 0)
		return 0;

	snprintf(name, sizeof name, "nssup-%jx-%jx", (uintmax_t)identity.st_dev,
		 (uintmax_t)identity.st_ino);
	for (size_t i = 0; i < ARRAY_SIZE(fallbacks); i++)
		if (try_directory(endpoint, fallbacks[i], name, create, &ignored) == 0)
			return 0;
	err_prepend(e, "found no place for the plugin's socket");
	return err_hint(e, "name one with --plugin-socket");
}

int endpoint_private(struct endpoint *endpoint, const char *state_dir, struct err *e)
{
	return choose_directory(endpoint, state_dir, true, e);
}

bool endpoint_find(char socket[PATH_MAX], const char *state_dir)
{
	struct endpoint found;
	struct err ignored;

	/* A supervisor in a container may know the directory by a shorter path than ours. */
	if (path_join(socket, state_dir, "/" PRIVATE_DIR "/" SOCKET_NAME) &&
	    access(socket, F_OK) == 0)
		return true;
	if (choose_directory(&found, state_dir, false, &ignored) < 0)
		return false;
	memcpy(socket, found.socket, sizeof found.socket);
	return access(socket, F_OK) == 0;
}

void endpoint_close(struct endpoint *endpoint)
{
	if (endpoint->private_dir[0])
		rmdir(endpoint->private_dir);
	endpoint->private_dir[0] = '\0';
}

int endpoint_remove_socket(const char *socket, struct err *e)
{
	struct stat found;

	if (lstat(socket, &found) < 0)
		return 0;
	if (!S_ISSOCK(found.st_mode))
		return err_set(e, ERR_STATE, 0,
			       "'%s' exists and is not a socket; remove it, or name another path "
			       "with --plugin-socket",
			       socket);
	if (unlink(socket) < 0 && errno != ENOENT)
		return err_sys(e, "cannot remove the plugin's old socket '%s'", socket);
	return 0;
}

pid_t endpoint_server_pid(const char *socket)
{
	struct err ignored;
	AUTO_FD int fd = grpc_socket_connect(socket, &ignored);
	struct ucred server;
	socklen_t size = sizeof server;

	if (fd < 0 || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &server, &size) < 0)
		return 0;
	return server.pid;
}
