#include "supervisor/plugin/endpoint.h"

#include <linux/magic.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/fd.h"
#include "nsutil/path.h"
#include "proto/grpc/socket.h"

#define PRIVATE_DIR "plugin"
#define SOCKET_NAME "csi.sock"

enum {
	REMOVAL_MS = 1000
};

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

enum search {
	FIND,
	MAKE,
	MAKE_IN_MEMORY /* any other filesystem may be on the state directory's disk */
};

static bool is_in_memory(const char *dir)
{
	struct statfs filesystem;

	return statfs(dir, &filesystem) == 0 && filesystem.f_type == TMPFS_MAGIC;
}

static int try_elsewhere(struct endpoint *endpoint, const char *state_dir, const char *suffix,
			 enum search search, struct err *e)
{
	static const char *const parents[] = { "/run", "/dev/shm", "/tmp" };
	struct stat identity;
	char name[64];

	if (stat(state_dir, &identity) < 0)
		return err_sys(e, "cannot resolve '%s'", state_dir);
	snprintf(name, sizeof name, "nssup-%jx-%jx%s", (uintmax_t)identity.st_dev,
		 (uintmax_t)identity.st_ino, suffix);
	for (size_t i = 0; i < ARRAY_SIZE(parents); i++)
		if ((search != MAKE_IN_MEMORY || is_in_memory(parents[i])) &&
		    try_directory(endpoint, parents[i], name, search != FIND, e) == 0)
			return 0;
	return err_set(e, ERR_STATE, 0, "none of /run, /dev/shm and /tmp is a writable tmpfs");
}

int endpoint_private(struct endpoint *endpoint, const char *state_dir, bool state_dir_unusable,
		     struct err *e)
{
	AUTO_FREE char *state = realpath(state_dir, NULL);
	struct err ignored;

	*endpoint = (struct endpoint){ 0 };
	if (!state)
		return err_sys(e, "cannot resolve '%s'", state_dir);
	if (state_dir_unusable && try_elsewhere(endpoint, state, "", MAKE_IN_MEMORY, &ignored) == 0)
		return 0;
	if (try_directory(endpoint, state, PRIVATE_DIR, true, e) == 0 ||
	    try_elsewhere(endpoint, state, "", MAKE, &ignored) == 0)
		return 0;
	err_prepend(e, "found no place for the plugin's socket");
	return err_hint(e, "name one with --plugin-socket");
}

int endpoint_move(struct endpoint *endpoint, const char *state_dir, struct err *e)
{
	return try_elsewhere(endpoint, state_dir, "", MAKE_IN_MEMORY, e);
}

static bool is_served(const char *socket)
{
	AUTO_FD int fd = grpc_socket_connect(socket, &(struct err){ 0 });

	return fd >= 0;
}

bool endpoint_find(char socket[PATH_MAX], const char *state_dir)
{
	struct endpoint found;
	bool elsewhere = try_elsewhere(&found, state_dir, "", FIND, &(struct err){ 0 }) == 0;

	/* A supervisor in a container may know the directory by a shorter path than ours. */
	if (!(elsewhere && is_served(found.socket)) &&
	    path_join(socket, state_dir, "/" PRIVATE_DIR "/" SOCKET_NAME) &&
	    access(socket, F_OK) == 0)
		return true;
	if (!elsewhere)
		return false;
	memcpy(socket, found.socket, sizeof found.socket);
	return access(socket, F_OK) == 0;
}

int endpoint_control_dir(char dir[ENDPOINT_PATH_SIZE], const char *state_dir, bool create,
			 struct err *e)
{
	struct endpoint found;

	if (try_elsewhere(&found, state_dir, "-control", create ? MAKE_IN_MEMORY : FIND, e) < 0)
		return -1;
	memcpy(dir, found.private_dir, sizeof found.private_dir);
	return 0;
}

static int remove_path(const void *path)
{
	return remove(path) < 0 ? errno : 0;
}

int endpoint_remove(const char *path)
{
	return child_run_within(remove_path, path, REMOVAL_MS);
}

void endpoint_close(struct endpoint *endpoint)
{
	char *dir = endpoint->private_dir;

	if (*dir && access(endpoint->socket, F_OK) < 0)
		endpoint_remove(dir);
	*dir = '\0';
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
	if (endpoint_remove(socket) < 0 && errno != ENOENT)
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
