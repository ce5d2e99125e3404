#include "supervisor/daemon/docker_restart.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "nsutil/child.h"
#include "nsutil/log.h"
#include "nsutil/mount/table.h"
#include "nsutil/path.h"
#include "supervisor/plugin/endpoint.h"

/* Docker gives a plugin 10 s to stop. */
enum {
	RECENT_SECONDS = 60,
	CREATION_MS = 1000
};

static void note_path(char path[PATH_MAX], const char *state_dir)
{
	snprintf(path, PATH_MAX, "%s/stopped", state_dir);
}

static bool has_fragile_root(const struct node *node)
{
	const struct root *root = roots_first(&node->roots, LEVEL_PUBLISH);
	const char *name = node->roots.preset->propagated_mount;
	struct mount_place place;
	struct err e;

	if (!name || !root || mntns_is_foreign(&node->ns))
		return false;

	AUTO_MOUNT_TABLE struct mount_table *table = mount_table_read(&node->ns, &e);
	return table && mount_table_place(table, root->path, &place) &&
	       strcmp(path_last_name(place.root), name) == 0;
}

static int create_note(const void *path)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);

	return fd < 0 ? errno : close(fd);
}

void docker_restart_note_stop(const struct node *node)
{
	char path[PATH_MAX];

	if (!has_fragile_root(node))
		return;
	note_path(path, node->settings->state_dir);
	if (child_run_within(create_note, path, CREATION_MS) < 0)
		log_warn("cannot create '%s': %s; if Docker is restarting, restart the plugin too",
			 path, strerror(errno));
}

bool docker_restart_is_needed(const char *state_dir)
{
	char path[PATH_MAX];
	struct stat note;

	note_path(path, state_dir);
	return lstat(path, &note) == 0 && endpoint_remove(path) == 0 &&
	       time(NULL) - note.st_mtime < RECENT_SECONDS;
}
