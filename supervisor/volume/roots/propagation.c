#include "supervisor/volume/roots/propagation.h"

#include <string.h>
#include <sys/stat.h>

#include "nsutil/log.h"
#include "nsutil/mount/share.h"
#include "nsutil/path.h"
#include "supervisor/volume/roots/persistent_dir.h"

const char *propagation_fault(const struct roots *roots, const struct root *root,
			      const struct mount_table *table, bool on_host)
{
	bool may_have_hosts_root = on_host || roots->preset->shared_below_root;
	struct mount_place place;

	if (!mount_table_place(table, root->path, &place) ||
	    (strcmp(place.point, "/") == 0 && !may_have_hosts_root))
		return "is on the container's root filesystem";
	if (place.master && !on_host)
		return "is on a slave mount";
	return place.peer_group ? NULL : "is on a private mount";
}

static int propagation_check(const struct roots *roots, const struct root *root,
			     const struct mount_table *table, bool on_host, struct err *e)
{
	const char *fault = propagation_fault(roots, root, table, on_host);

	if (!fault)
		return 0;
	return err_set(e, ERR_STATE, 0,
		       "target root '%s' %s, so the host would not see its mounts and workloads "
		       "would write to the node's own disk; %s",
		       root->name, fault, roots->preset->propagation_remedy);
}

static int check_apart(const struct roots *roots, const char *what, const char *path, struct err *e)
{
	for (const struct root *root = roots->list; root < roots->list + roots->count; root++)
		if (root->path[1] && path_overlaps(root->path, path) &&
		    !persistent_dir_holds(roots, path))
			return err_set(
				e, ERR_INVALID, 0,
				"%s '%s' and the root '%s' are nested, so deleting or mounting "
				"over one would reach the other; move them apart",
				what, path, root->name);
	return 0;
}

int roots_check_layout(const struct roots *roots, const char *state_dir, const char *socket,
		       struct err *e)
{
	char state[PATH_MAX], path[PATH_MAX];

	if (path_resolve(state, state_dir, e) < 0 ||
	    check_apart(roots, "the state directory", state, e) < 0)
		return -1;
	if (!socket)
		return 0;
	if (path_resolve(path, socket, e) < 0 || check_apart(roots, "the socket", path, e) < 0)
		return -1;

	size_t length = path_parent_length(path, strlen(path));
	if (!roots->preset->deletes_socket_dir || length == 0)
		return 0;
	path[length] = '\0';
	if (path_below(path, state))
		log_warn("the state directory '%s' is beside the socket, where %s deletes "
			 "everything when the plugin stops; set --state-dir",
			 state, roots->preset->name);
	return check_apart(roots, "the socket's directory", path, e);
}

struct preparation {
	const struct roots *roots;
	bool on_host, lenient;
	bool dropped[ROOTS_MAX], read_only[ROOTS_MAX];
};

static int check_all(struct preparation *work, const struct mount_table *table, struct err *e)
{
	const struct roots *roots = work->roots;

	for (size_t i = 0; roots->preset->must_propagate && i < roots->count; i++) {
		const struct root *root = &roots->list[i];

		if (root->level != LEVEL_PUBLISH ||
		    propagation_check(roots, root, table, work->on_host, e) == 0)
			continue;
		if (work->lenient) {
			log_warn("%s", e->msg);
		} else if (root->optional) {
			log_debug("leaving out a root that not every driver needs: %s", e->msg);
			work->dropped[i] = true;
		} else {
			return -1;
		}
	}
	return 0;
}

static int prepare_inside(const struct mntns *inside, void *data, struct err *e)
{
	struct preparation *work = data;
	AUTO_MOUNT_TABLE struct mount_table *table = mount_table_read(inside, e);
	int result = table ? check_all(work, table, e) : -1;
	mode_t mask = umask(0);

	for (size_t i = 0; result >= 0 && i < work->roots->count; i++) {
		const char *path = work->roots->list[i].path;
		struct mount_place place;

		if (work->roots->list[i].optional) {
			work->read_only[i] =
				mount_table_place(table, path, &place) && place.layer.read_only;
			continue;
		}
		if (result > 0) {
			mount_table_free(table);
			table = mount_table_read(inside, e);
		}
		result = table ? path_make_dirs(path, strlen(path), 0, 0755, e) : -1;
		if (result == 0 && !work->on_host)
			result = persistent_dir_bind_staging(work->roots, &work->roots->list[i],
							     table, e);
		if (result == 0)
			result = mount_share(table, path, e);
	}
	umask(mask);
	return result < 0 ? -1 : 0;
}

int roots_prepare(struct roots *roots, const struct mntns *ns, bool lenient, struct err *e)
{
	struct preparation work = { .roots = roots, .lenient = lenient };
	size_t kept = 0;

	if (roots->count == 0)
		return 0;
	work.on_host = mntns_is_host(ns);
	if (mntns_run(ns, prepare_inside, &work, sizeof work, e) < 0)
		return -1;
	for (size_t i = 0; i < roots->count; i++) {
		roots->list[i].read_only = work.read_only[i];
		if (!work.dropped[i]) {
			roots->list[kept++] = roots->list[i];
			continue;
		}
		free(roots->dropped);
		roots->dropped = roots->list[i].name;
		free(roots->list[i].path);
	}
	roots->count = kept;
	return 0;
}
