#include "supervisor/daemon/container_socket.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "nsutil/fd.h"
#include "nsutil/mount/table.h"
#include "nsutil/path.h"

static int translate(const struct mntns *ns, const char *host_dir, char path[PATH_MAX],
		     struct err *e)
{
	struct mntns own = MNTNS_CLOSED;
	char dir[PATH_MAX], joined[2 * PATH_MAX];

	own.proc_fd = ns->proc_fd;

	AUTO_MOUNT_TABLE struct mount_table *host = mount_table_read(&own, e);
	AUTO_MOUNT_TABLE struct mount_table *inside = host ? mount_table_read(ns, e) : NULL;

	if (!inside)
		return -1;
	if (!mount_table_find_same(host, host_dir, inside, dir))
		return 0;
	snprintf(joined, sizeof joined, "%s/%s", dir, path_last_name(path));
	return path_clean(path, joined, strlen(joined), e);
}

int socket_locate(const struct mntns *ns, const char *given, char out[PATH_MAX], struct err *e)
{
	char dir[PATH_MAX], host_dir[PATH_MAX];

	if (path_clean(out, given, strlen(given), e) < 0)
		return err_wrap(e, "--plugin-socket '%s' is refused", given);
	snprintf(dir, sizeof dir, "%.*s/", (int)path_parent_length(out, strlen(out)), out);

	AUTO_FD int inside = path_open_in_root(ns->root_fd, dir, O_PATH | O_DIRECTORY);
	return inside >= 0 || !realpath(dir, host_dir) ? 0 : translate(ns, host_dir, out, e);
}

bool socket_is_host_file(const struct mntns *ns, const char *path, const char *host_path)
{
	AUTO_FD int inside = path_open_in_root(ns->root_fd, path, O_PATH);

	return path_same_file(inside, "", AT_FDCWD, host_path);
}
