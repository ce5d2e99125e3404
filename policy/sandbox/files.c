/* Hides the supervisor's files, and seals those from which it runs code. */
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/path.h"
#include "policy/sandbox/cover.h"

enum {
	PATHS_MAX = 128
};

#define INERT (MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC)

/* No path in it lies beneath an earlier one. */
struct paths {
	char *items[PATHS_MAX];
	size_t count;
	bool overflowed;
};

struct plan {
	const struct mount_table *table;
	char state_dir[PATH_MAX], socket_dir[PATH_MAX];
	struct paths hidden, sealed;
};

static bool paths_cover(const struct paths *paths, const char *path)
{
	for (size_t i = 0; i < paths->count; i++)
		if (path_below(paths->items[i], path))
			return true;
	return false;
}

static void paths_add(struct paths *paths, const char *path)
{
	if (paths_cover(paths, path) || strcmp(path, "/") == 0)
		return;
	if (paths->count < PATHS_MAX && (paths->items[paths->count] = strdup(path)))
		paths->count++;
	else
		paths->overflowed = true;
}

static void paths_clear(struct paths *paths)
{
	while (paths->count > 0)
		free(paths->items[--paths->count]);
}

/* A pod often has one directory of the host's mounted twice, so a file can have several paths.
 * With `parts`, mounts that show only something beneath `real` count too. */
static void add_aliases(struct paths *paths, const struct paths *except,
			const struct mount_table *table, const char *real, bool parts)
{
	char inner[PATH_MAX], alias[PATH_MAX];
	struct mount_place home, mount, top;

	if (!mount_table_place(table, real, &home))
		return;
	path_join(inner, home.root, path_below(home.point, real));
	for (size_t i = 0; mount_table_entry(table, i, &mount); i++) {
		const char *below = path_below(mount.root, inner);

		if (mount.layer.device != home.layer.device ||
		    !(below || (parts && path_below(inner, mount.root))))
			continue;
		path_join(alias, mount.point, below ?: "");
		if (mount_table_place(table, alias, &top) && top.point == mount.point &&
		    !paths_cover(except, alias))
			paths_add(paths, alias);
	}
}

static void plan_hidden(struct plan *plan, const char *name)
{
	char real[PATH_MAX];

	if (!name || !realpath(name, real))
		return;
	paths_add(&plan->hidden, real);
	add_aliases(&plan->hidden, &plan->hidden, plan->table, real, true);
}

/* Not its parts: a volume may be a bind of a data directory beneath /usr. */
static void plan_sealed(struct plan *plan, const char *name)
{
	char real[PATH_MAX];

	if (!name || !realpath(name, real) || paths_cover(&plan->hidden, real))
		return;
	paths_add(&plan->sealed, real);
	add_aliases(&plan->sealed, &plan->hidden, plan->table, real, false);
}

static int plan_library(struct dl_phdr_info *object, size_t size, void *plan)
{
	char dir[PATH_MAX];
	const char *name = object->dlpi_name;

	(void)size;
	snprintf(dir, sizeof dir, "%.*s", (int)path_parent_length(name, strlen(name)), name);
	plan_sealed(plan, dir);
	return 0;
}

/* A bind of a data directory comes without the covers in it. */
static int check_apart(const struct paths *covered, const struct grants *grants, struct err *e)
{
	GRANTS_FOREACH(directory, grants, GRANT_DIRECTORY)
		for (size_t i = 0; i < covered->count; i++)
			if (path_below(directory, covered->items[i]))
				return err_set(e, ERR_INVALID, 0,
					       "the data directory '%s' holds nssup's '%s'; move "
					       "one of them",
					       directory, covered->items[i]);
	return 0;
}

static int make_plan(struct plan *plan, const struct sandbox *sandbox, struct err *e)
{
	/* Each worker is a new execution of the supervisor, and heeds /etc/ld.so.preload. */
	static const char *const system[] = { "/etc", "/usr", "/lib", "/lib64", "/bin", "/sbin" };
	struct stat status;

	if (!realpath(sandbox->state_dir, plan->state_dir) ||
	    !realpath(sandbox->socket_dir, plan->socket_dir))
		return err_sys(e, "cannot resolve '%s' and '%s'", sandbox->state_dir,
			       sandbox->socket_dir);
	if (strcmp(plan->state_dir, plan->socket_dir) == 0)
		return err_set(e, ERR_INVALID, 0,
			       "its socket lies in '%s', which it may not see; put it elsewhere",
			       plan->state_dir);

	plan_hidden(plan, plan->state_dir);
	for (size_t i = 0; i < ARRAY_SIZE(system); i++)
		if (lstat(system[i], &status) == 0)
			paths_add(&plan->sealed, system[i]);
	for (size_t i = 0; i < SANDBOX_FILES_MAX; i++)
		plan_hidden(plan, sandbox->hidden[i]);
	for (size_t i = 0; i < ARRAY_SIZE(system); i++)
		plan_sealed(plan, system[i]);
	dl_iterate_phdr(plan_library, plan);
	plan_sealed(plan, "/proc/self/exe");
	for (size_t i = 0; i < SANDBOX_FILES_MAX; i++)
		plan_sealed(plan, sandbox->sealed[i]);
	if (plan->hidden.overflowed || plan->sealed.overflowed)
		return err_set(e, ERR_STATE, 0, "more than %d paths lead to nssup's files",
			       PATHS_MAX);

	return check_apart(&plan->hidden, sandbox->territory.grants, e)
		       ?: check_apart(&plan->sealed, sandbox->territory.grants, e);
}

/* A directory above a covered file must not be renamed: the next start would find the plugin's
 * files in its place. None can be while it is a mount point anywhere in this namespace. So a bind
 * of each is stacked on `pile`, where the next layer makes it one, and the last hides them all. */
static int pin_ancestors(const struct paths *paths, const char *pile, struct err *e)
{
	char dir[PATH_MAX];

	for (size_t i = 0; i < paths->count; i++) {
		snprintf(dir, sizeof dir, "%s", paths->items[i]);
		for (size_t length; (length = path_parent_length(dir, strlen(dir))) > 0;) {
			dir[length] = '\0';
			if (!path_below(pile, dir) &&
			    cover_attach(cover_clone(AT_FDCWD, dir, 0, INERT, e), AT_FDCWD, pile,
					 e) < 0)
				return -1;
		}
	}
	return 0;
}

static int hide(const struct mount_table *table, const char *path, struct err *e)
{
	struct stat status;

	if (lstat(path, &status) < 0)
		return errno == ENOENT ? 0 : err_sys(e, "cannot look at '%s'", path);
	return cover_path(table,
			  S_ISDIR(status.st_mode) ? cover_tmpfs(INERT, e)
						  : cover_clone(AT_FDCWD, "/dev/null", 0, INERT, e),
			  path, e);
}

/* The state directory is the first of the hidden paths. */
static int hide_all(const struct plan *plan, const struct mount_table *table, struct err *e)
{
	const char *state = plan->state_dir, *socket = plan->socket_dir;
	AUTO_FD int kept = -1;

	if (path_below(state, socket) && (kept = cover_clone(AT_FDCWD, socket, 0, 0, e)) < 0)
		return -1;
	if (hide(table, state, e) < 0 || pin_ancestors(&plan->hidden, state, e) < 0 ||
	    pin_ancestors(&plan->sealed, state, e) < 0 ||
	    cover_attach(cover_tmpfs(0, e), AT_FDCWD, state, e) < 0)
		return -1;
	if (kept >= 0 && (path_make_dirs(socket, strlen(socket), strlen(state), 0755, e) < 0 ||
			  cover_attach(fd_take(&kept), AT_FDCWD, socket, e) < 0))
		return -1;
	if (cover_restrict(AT_FDCWD, state, 0, INERT, e) < 0)
		return -1;
	for (size_t i = 1; i < plan->hidden.count; i++)
		if (hide(table, plan->hidden.items[i], e) < 0)
			return -1;
	return 0;
}

/* Data directories beneath it stay as they are, and so does the directory of the socket. */
static int seal(const struct sandbox *sandbox, const struct plan *plan,
		const struct mount_table *table, const char *path, struct err *e)
{
	AUTO_FD int before = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct grants kept = *sandbox->territory.grants;

	if (before < 0)
		return err_sys(e, "cannot open '%s'", path);
	if (cover_path(table, cover_clone(AT_FDCWD, path, AT_RECURSIVE, MOUNT_ATTR_RDONLY, e), path,
		       e) < 0)
		return -1;
	grants_add(&kept, GRANT_DIRECTORY, plan->socket_dir);
	GRANTS_FOREACH(directory, &kept, GRANT_DIRECTORY) {
		const char *below = path_below(path, directory);

		if (below && *below && faccessat(before, below + 1, F_OK, 0) == 0 &&
		    cover_attach(cover_clone(before, below + 1, AT_RECURSIVE, 0, e), AT_FDCWD,
				 directory, e) < 0)
			return -1;
	}
	return 0;
}

int sandbox_files(const struct sandbox *sandbox, const struct mount_table *table, struct err *e)
{
	struct plan plan = { .table = table };
	int result = make_plan(&plan, sandbox, e) ?: hide_all(&plan, table, e);

	/* Backwards, so that a directory's clone takes the seals within it along. */
	for (size_t i = plan.sealed.count; result == 0 && i-- > 0;)
		result = seal(sandbox, &plan, table, plan.sealed.items[i], e);
	paths_clear(&plan.hidden);
	paths_clear(&plan.sealed);
	return result;
}
