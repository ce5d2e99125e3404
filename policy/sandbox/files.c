/* Hides the supervisor's files, and makes those from which it runs code read-only. */
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "nsutil/path.h"
#include "nsutil/text_list.h"
#include "policy/sandbox/mounts.h"

enum {
	PATHS_MAX = 128
};

#define NO_ACCESS (MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC)

struct file_plan {
	const struct mount_table *table;
	char state_dir[PATH_MAX], socket_dir[PATH_MAX];
	struct text_list hidden, read_only; /* no path lies beneath an earlier one */
	bool overflowed;
};

static bool paths_contain(const struct text_list *paths, const char *path)
{
	for (size_t i = 0; i < paths->count; i++)
		if (path_below(paths->items[i], path))
			return true;
	return false;
}

static void paths_add(struct file_plan *plan, struct text_list *paths, const char *path)
{
	if (!paths_contain(paths, path) && strcmp(path, "/") != 0)
		plan->overflowed |= paths->count == PATHS_MAX || text_list_add(paths, path) < 0;
}

/* Adds a file by all its paths: a pod often has one directory of the host's mounted twice. Mounts
 * that show only a part of it are hidden too, but not made read-only, since a volume may be a bind
 * of a data directory beneath /usr. */
static void plan_file(struct file_plan *plan, struct text_list *paths, const char *name)
{
	char real[PATH_MAX], inner[PATH_MAX], alias[PATH_MAX];
	struct mount_place origin, mount, top;
	bool hides = paths == &plan->hidden;

	if (!name || !realpath(name, real) || (!hides && paths_contain(&plan->hidden, real)))
		return;
	paths_add(plan, paths, real);
	if (!mount_table_place(plan->table, real, &origin))
		return;
	path_join(inner, origin.root, path_below(origin.point, real));
	for (size_t i = 0; mount_table_entry(plan->table, i, &mount); i++) {
		const char *below = path_below(mount.root, inner);

		if (mount.layer.device != origin.layer.device ||
		    !(below || (hides && path_below(inner, mount.root))))
			continue;
		path_join(alias, mount.point, below ?: "");
		if (mount_table_place(plan->table, alias, &top) && top.point == mount.point &&
		    !paths_contain(&plan->hidden, alias))
			paths_add(plan, paths, alias);
	}
}

static int plan_library(struct dl_phdr_info *object, size_t size, void *arg)
{
	struct file_plan *plan = arg;
	char dir[PATH_MAX];
	const char *name = object->dlpi_name;

	(void)size;
	snprintf(dir, sizeof dir, "%.*s", (int)path_parent_length(name, strlen(name)), name);
	plan_file(plan, &plan->read_only, dir);
	return 0;
}

/* A bind of a data directory comes without the mounts that protect these paths. */
static int check_apart(const struct text_list *protected, const struct grants *grants,
		       struct err *e)
{
	GRANTS_FOREACH(directory, grants, GRANT_DIRECTORY)
		for (size_t i = 0; i < protected->count; i++)
			if (path_below(directory, protected->items[i]))
				return err_set(e, ERR_INVALID, 0,
					       "the data directory '%s' holds nssup's '%s'; move "
					       "one of them",
					       directory, protected->items[i]);
	return 0;
}

static int make_plan(struct file_plan *plan, const struct sandbox *sandbox, struct err *e)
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

	plan_file(plan, &plan->hidden, plan->state_dir);
	for (size_t i = 0; i < ARRAY_SIZE(system); i++)
		if (lstat(system[i], &status) == 0)
			paths_add(plan, &plan->read_only, system[i]);
	for (size_t i = 0; i < SANDBOX_FILES_MAX; i++)
		plan_file(plan, &plan->hidden, sandbox->hidden[i]);
	for (size_t i = 0; i < ARRAY_SIZE(system); i++)
		plan_file(plan, &plan->read_only, system[i]);
	dl_iterate_phdr(plan_library, plan);
	plan_file(plan, &plan->read_only, "/proc/self/exe");
	for (size_t i = 0; i < SANDBOX_FILES_MAX; i++)
		plan_file(plan, &plan->read_only, sandbox->read_only[i]);
	if (plan->overflowed)
		return err_set(e, ERR_STATE, 0, "more than %d paths lead to nssup's files",
			       PATHS_MAX);

	return check_apart(&plan->hidden, sandbox->owners.grants, e)
		       ?: check_apart(&plan->read_only, sandbox->owners.grants, e);
}

/* A directory above a protected file must not be renamed: the next start would find the plugin's
 * files in its place. None can be while it is a mount point anywhere in this namespace. So a bind
 * of each is stacked on `stack`, where the next layer makes it one, and the last hides them all. */
static int pin_ancestors(const struct text_list *paths, const char *stack, struct err *e)
{
	char dir[PATH_MAX];

	for (size_t i = 0; i < paths->count; i++) {
		snprintf(dir, sizeof dir, "%s", paths->items[i]);
		for (size_t length; (length = path_parent_length(dir, strlen(dir))) > 0;) {
			dir[length] = '\0';
			if (!path_below(stack, dir) &&
			    sandbox_attach(sandbox_clone(AT_FDCWD, dir, 0, NO_ACCESS, e), AT_FDCWD,
					   stack, e) < 0)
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
	return sandbox_overmount(table,
				 S_ISDIR(status.st_mode)
					 ? sandbox_tmpfs(NO_ACCESS, e)
					 : sandbox_clone(AT_FDCWD, "/dev/null", 0, NO_ACCESS, e),
				 path, e);
}

/* The state directory is the first of the hidden paths. */
static int hide_all(const struct file_plan *plan, const struct mount_table *table, struct err *e)
{
	const char *state = plan->state_dir, *socket = plan->socket_dir;
	AUTO_FD int kept = -1;

	if (path_below(state, socket) && (kept = sandbox_clone(AT_FDCWD, socket, 0, 0, e)) < 0)
		return -1;
	if (hide(table, state, e) < 0 || pin_ancestors(&plan->hidden, state, e) < 0 ||
	    pin_ancestors(&plan->read_only, state, e) < 0 ||
	    sandbox_attach(sandbox_tmpfs(0, e), AT_FDCWD, state, e) < 0)
		return -1;
	if (kept >= 0 && (path_make_dirs(socket, strlen(socket), strlen(state), 0755, e) < 0 ||
			  sandbox_attach(fd_take(&kept), AT_FDCWD, socket, e) < 0))
		return -1;
	if (sandbox_restrict(AT_FDCWD, state, 0, NO_ACCESS, e) < 0)
		return -1;
	for (size_t i = 1; i < plan->hidden.count; i++)
		if (hide(table, plan->hidden.items[i], e) < 0)
			return -1;
	return 0;
}

/* Data directories beneath it stay as they are, and so does the directory of the socket. */
static int protect(const struct sandbox *sandbox, const struct file_plan *plan,
		   const struct mount_table *table, const char *path, struct err *e)
{
	AUTO_FD int before = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct grants kept = *sandbox->owners.grants;

	if (before < 0)
		return err_sys(e, "cannot open '%s'", path);
	if (sandbox_overmount(table,
			      sandbox_clone(AT_FDCWD, path, AT_RECURSIVE, MOUNT_ATTR_RDONLY, e),
			      path, e) < 0)
		return -1;
	grants_add(&kept, GRANT_DIRECTORY, plan->socket_dir);
	GRANTS_FOREACH(directory, &kept, GRANT_DIRECTORY) {
		const char *below = path_below(path, directory);

		if (below && *below && faccessat(before, below + 1, F_OK, 0) == 0 &&
		    sandbox_attach(sandbox_clone(before, below + 1, AT_RECURSIVE, 0, e), AT_FDCWD,
				   directory, e) < 0)
			return -1;
	}
	return 0;
}

int sandbox_files(const struct sandbox *sandbox, const struct mount_table *table, struct err *e)
{
	struct file_plan plan = { .table = table };
	int result = make_plan(&plan, sandbox, e) ?: hide_all(&plan, table, e);

	/* Backwards, so that a directory's clone takes the read-only mounts within it along. */
	for (size_t i = plan.read_only.count; result == 0 && i-- > 0;)
		result = protect(sandbox, &plan, table, plan.read_only.items[i], e);
	text_list_clear(&plan.hidden);
	text_list_clear(&plan.read_only);
	return result;
}
