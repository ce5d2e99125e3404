#include "supervisor/recovery/unknown_mounts.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "nsutil/path.h"
#include "supervisor/state/checkpoint/checkpoint.h"
#include "supervisor/volume/op.h"
#include "supervisor/volume/roots/persistent_dir.h"
#include "supervisor/volume/scratch.h"

enum {
	LABEL_LIMIT = 16384
};

struct mount_search {
	const struct node *node;
	const struct mount_table *table;
	const struct root *root;
	void (*found)(struct mount_search *search, const char *point,
		      const struct mount_stack *stack);
	void *arg;
	orphan_fn *tell;
};

static void visit(const char *point, const struct mount_stack *stack, void *data)
{
	struct mount_search *search = data;
	const struct roots *roots = &search->node->roots;
	struct mount_view view;

	/* A call may have taken it down while the table was being read. */
	mount_table_view(search->table, point, &view);
	if (view.count == 0)
		return;
	/* What is in the persistent directory shows in the staging root too. */
	if (vpath_around(&search->node->volumes, point) || persistent_dir_holds(roots, point))
		return;
	/* A root inside this one is searched in its own turn. */
	for (const struct root *other = roots->list; other < roots->list + roots->count; other++)
		if (path_below(point, other->path) ||
		    (path_below(other->path, point) && other != search->root &&
		     strlen(other->path) >= strlen(search->root->path) + (other > search->root)))
			return;
	search->found(search, point, stack);
}

/* Staging roots are last in the list, and go first here, so that targets find their staging. */
static void search_roots(struct mount_search *search)
{
	const struct roots *roots = &search->node->roots;

	for (size_t i = roots->count; i-- > 0;) {
		search->root = &roots->list[i];
		mount_table_each_beneath(search->table, search->root->path, visit, search);
	}
}

/* A path of the only volume that is known to show this. */
static struct volume_path *sole_path_showing(const struct volume_table *volumes,
					     const struct mount_layer *layer)
{
	struct volume_path *vpath, *peer = NULL;
	struct volume *volume;

	TAILQ_FOREACH(volume, &volumes->list, entry)
		TAILQ_FOREACH(vpath, &volume->paths, entry)
			if (vpath->state.phase == PHASE_UP &&
			    vpath_shows(vpath, layer->device, layer->root_hash)) {
				if (peer)
					return NULL;
				peer = vpath;
				break;
			}
	return peer;
}

static void adopt(struct mount_search *search, struct volume *volume, enum level level,
		  const char *path, bool ephemeral)
{
	struct node *node = search->arg;
	const struct volume_path *first = TAILQ_FIRST(&volume->paths);
	bool staged = level == LEVEL_PUBLISH && first && first->kind == VPATH_STAGING;
	enum vpath_kind kind = level == LEVEL_STAGE ? VPATH_STAGING : VPATH_TARGET;
	struct volume_path *vpath = volume_is_busy(volume) || vpath_within(&node->volumes, path)
					    ? NULL
					    : vpath_new(&node->volumes, volume, kind, path);
	struct mount_view view;
	struct err e;

	mount_table_view(search->table, path, &view);
	if (vpath && vpath_set_staging(vpath, staged ? first->path : NULL) == 0 &&
	    vpath_adopt(vpath, &view, &e) == 0) {
		vpath->record.traits.ephemeral = ephemeral;
		log_info("volume '%s': adopting the mount at '%s'", volume_label(volume), path);
		checkpoint_note_volume(&node->volumes, volume, STORE_LAZY);
	} else if (vpath) {
		vpath_free(&node->volumes, vpath);
	}
	volume_release(node, volume);
}

struct kubelet_label {
	char path[PATH_MAX];
	char text[LABEL_LIMIT];
};

/* The file is on the node's own disk, beside the mount and not in it. */
static int read_label(const struct mntns *inside, void *data, struct err *e)
{
	(void)inside;
	struct kubelet_label *label = data;
	struct stat status;

	AUTO_FD int dir = path_open_parent(label->path, e);
	AUTO_FD int fd = dir < 0 ? -1
				 : openat(dir, "vol_data.json",
					  O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
		return err_set(e, ERR_STATE, 0, "'%s' has no label", label->path);

	AUTO_FREE char *text = fd_read_all(fd, sizeof label->text - 1, NULL, e);
	return text ? snprintf(label->text, sizeof label->text, "%s", text) : -1;
}

static void adopt_labelled(struct mount_search *search, const char *point)
{
	struct node *node = search->arg;
	const char *staging = strstr(point, "/globalmount");
	const char *driver = "", *id = "", *mode = "";
	struct kubelet_label label;
	struct err e;

	if (search->root->level == LEVEL_STAGE && staging)
		snprintf(label.path, sizeof label.path, "%.*s/globalmount", (int)(staging - point),
			 point);
	else if (fnmatch("/*/volumes/kubernetes.io~csi/*/mount",
			 path_below(search->root->path, point), FNM_PATHNAME) == 0)
		snprintf(label.path, sizeof label.path, "%s", point);
	else
		return;
	if (!path_below(label.path, point) ||
	    mntns_run(&node->ns, read_label, &label, sizeof label, &e) < 0)
		return;

	json_auto_t *fields = json_loads(label.text, 0, NULL);
	if (json_unpack(fields, "{s:s, s:s, s?s}", "driverName", &driver, "volumeHandle", &id,
			"volumeLifecycleMode", &mode) == 0 &&
	    *id && strlen(id) <= REQUEST_ID_MAX && *driver &&
	    strcmp(driver, node->volumes.driver) == 0) {
		struct volume *volume = volume_by_id(&node->volumes, id);

		if (volume || (volume = volume_new(&node->volumes, id, NULL)))
			adopt(search, volume, search->root->level, label.path,
			      strcmp(mode, "Ephemeral") == 0);
	}
}

static void adopt_unknown(struct mount_search *search, const char *point,
			  const struct mount_stack *stack)
{
	const struct node *node = search->node;

	/* There a mount of the same directory may be kubelet's own bind of a sub-path. */
	if (node->roots.preset->labels_mounts) {
		adopt_labelled(search, point);
		return;
	}

	struct volume_path *peer = sole_path_showing(&node->volumes, &stack->top);
	if (peer && search->root->level == LEVEL_PUBLISH && !peer->volume->managed &&
	    !strstr(point, "/" SCRATCH_NAME))
		adopt(search, peer->volume, LEVEL_PUBLISH, point, peer->record.traits.ephemeral);
}

void unknown_mounts_adopt(struct node *node, const struct mount_table *table)
{
	bool labels = node->roots.preset->labels_mounts;

	/* A label is an ordinary file, which the plugin can write. */
	if (labels ? !node->brokered || node->volumes.unsearched : node->volumes.damaged)
		search_roots(
			&(struct mount_search){ node, table, .found = adopt_unknown, .arg = node });
	if (*node->volumes.driver)
		node->volumes.unsearched = false;
}

static void list_unknown(struct mount_search *search, const char *point,
			 const struct mount_stack *stack)
{
	const struct node *node = search->node;
	const struct volume_path *peer = sole_path_showing(&node->volumes, &stack->top);

	if (peer || node->roots.preset->roots_are_private)
		search->tell(search->arg, true, point, peer ? volume_label(peer->volume) : NULL);
}

void unknown_mounts_list(const struct node *node, const struct mount_table *table, orphan_fn *tell,
			 void *arg)
{
	const struct made_dir *dir;

	if (!node->roots.preset->labels_mounts)
		search_roots(&(struct mount_search){ node, table, .found = list_unknown, .arg = arg,
						     .tell = tell });
	LIST_FOREACH(dir, &node->volumes.dirs, entry)
		if (!vpath_within(&node->volumes, dir->path))
			tell(arg, false, dir->path, NULL);
}
