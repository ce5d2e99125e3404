#include "supervisor/state/volume_path.h"
#include "supervisor/state/volume_table.h"

#include <string.h>
#include <sys/mount.h>

#include "supervisor/state/volume_table.h"

bool vpath_is_known(const struct volume_path *vpath)
{
	return vpath->state.wanted || vpath->state.phase != PHASE_DOWN;
}

enum volume_state vpath_state(const struct volume_path *vpath)
{
	/* A target that is down says nothing of its staging path. */
	return machine_state(vpath->state.phase == PHASE_DOWN ? LEVEL_STAGE : vpath_level(vpath),
			     vpath->state.phase);
}

int vpath_set_staging(struct volume_path *vpath, const char *staging_path)
{
	char *copy = staging_path ? strdup(staging_path) : NULL;

	if (staging_path && !copy)
		return -1;
	free(vpath->record.staging_path);
	vpath->record.staging_path = copy;
	return 0;
}

bool vpath_set_warning(struct volume_path *vpath, enum path_warning kind, const char *text)
{
	char **warning = &vpath->record.warnings[kind];
	bool is_new = text && !*warning;

	if (strcmp(*warning ?: "", text ?: "") == 0)
		return false;
	free(*warning);
	*warning = text ? strdup(text) : NULL;
	vpath->volume->unsaved = true;
	return is_new;
}

void vpath_disconnect_keeper(struct volume_path *vpath)
{
	if (vpath->observed.keeper.connected)
		fd_close(&vpath->observed.keeper.connection);
	vpath->observed.keeper = (struct keeper_observed){ .state = KEEPER_UNKNOWN };
}

void vpath_forget_keeper(struct volume_path *vpath)
{
	vpath_disconnect_keeper(vpath);
	text_list_clear(&vpath->record.keeper.failed_files);
	vpath->record.keeper = (struct keeper_record){ .id = 0 };
}

bool vpath_is_target_of(const struct volume_path *vpath, const struct volume_path *staging)
{
	return vpath->record.staging_path && strcmp(vpath->record.staging_path, staging->path) == 0;
}

bool vpath_is_live(const struct volume_path *vpath, const struct mount_view *view)
{
	/* Some plugins publish a symlink or a copy, and mount nothing. */
	return view->count > 0 || (vpath->state.phase == PHASE_UP &&
				   vpath->record.mount_count == 0 && view->kind != PATH_ABSENT);
}

const struct mount_stack *vpath_excess(const struct volume_path *vpath,
				       const struct mount_view *view)
{
	/* On a path that nssup does not know, only a copy is certainly this volume's. */
	bool ours = vpath->state.established ||
		    (vpath->state.phase == PHASE_SETUP && !vpath->state.inherited);

	for (const struct mount_stack *stack = view->stacks; stack < view->stacks + view->count;
	     stack++)
		if (stack->copies > 0 ||
		    (ours && stack->layers > 1 && stack->layers > vpath->record.height))
			return stack;
	return NULL;
}

bool view_has_fuse(const struct mount_view *view)
{
	for (unsigned i = 0; i < view->count; i++)
		if (mount_layer_is_fuse(&view->stacks[i].top))
			return true;
	return false;
}

bool vpath_has_copies(const struct volume_path *vpath, const struct mount_view *view)
{
	/* A new NFS mount cannot be told from the stale one that it lies on. */
	for (unsigned i = 0; i < view->count; i++)
		if (view->stacks[i].copies > 0)
			return view->stacks[i].layers > 2 || !vpath_scratch(vpath);
	return false;
}

bool view_is_idmapped(const struct mount_view *view)
{
	return view->count > 0 && (view->stacks[0].top.attributes & MOUNT_ATTR_IDMAP);
}

bool vpath_is_mapped(const struct volume_path *vpath)
{
	const struct ownership_spec *spec = &vpath->record.ownership_spec;

	return !own_map_is_empty(&vpath->record.map) ||
	       (vpath->record.idmapped && spec->method != OWN_METHOD_WALK &&
		!ownership_spec_is_empty(spec));
}

bool vpath_has_lost_map(const struct volume_path *vpath, const struct mount_view *view)
{
	return vpath_is_mapped(vpath) && view->count > 0 && !view_is_idmapped(view);
}

bool traits_allow_remount(const struct traits *traits)
{
	return traits->shareable && !traits->block;
}

bool vpath_shows(const struct volume_path *vpath, dev_t device, uint64_t root_hash)
{
	for (unsigned i = 0; i < vpath->record.mount_count; i++)
		if (vpath->record.mounts[i].device == device &&
		    vpath->record.mounts[i].root_hash == root_hash)
			return true;
	return false;
}

bool vpath_has_fuse(const struct volume_path *vpath)
{
	for (unsigned i = 0; i < vpath->record.mount_count; i++)
		if (strncmp(vpath->record.mounts[i].fs_type, "fuse", strlen("fuse")) == 0)
			return true;
	return false;
}

void vpath_forget_mounts(struct volume_path *vpath)
{
	while (vpath->record.mount_count > 0)
		free(vpath->record.mounts[--vpath->record.mount_count].below);
	free(vpath->record.mounts);
	vpath->record.mounts = NULL;
}

int vpath_add_mount(struct volume_path *vpath, const struct recorded_mount *mount)
{
	struct recorded_mount *mounts =
		reallocarray(vpath->record.mounts, vpath->record.mount_count + 1, sizeof *mounts);

	if (!mounts)
		return -1;
	vpath->record.mounts = mounts;
	mounts[vpath->record.mount_count] = *mount;
	mounts[vpath->record.mount_count].below = strdup(mount->below);
	if (!mounts[vpath->record.mount_count].below)
		return -1;
	vpath->record.mount_count++;
	return 0;
}

static bool is_recorded(const struct volume_path *vpath, const struct mount_view *view)
{
	for (unsigned i = 0; i < vpath->record.mount_count; i++) {
		const struct recorded_mount *mount = &vpath->record.mounts[i];
		const struct mount_stack *stack = mount_view_find(view, mount->below);

		if (!stack || stack->top.device != mount->device ||
		    stack->top.root_hash != mount->root_hash ||
		    strcmp(stack->top.fs_type, mount->fs_type) != 0)
			return false;
	}
	return vpath->record.mount_count == view->count;
}

int vpath_record_mounts(struct volume_path *vpath, const struct mount_view *view, struct err *e)
{
	vpath->record.idmapped = view_is_idmapped(view);
	if (is_recorded(vpath, view))
		return 0;
	vpath_forget_mounts(vpath);
	vpath->record.local = view->count > 0;
	for (unsigned i = 0; i < view->count; i++) {
		const struct mount_stack *stack = &view->stacks[i];
		struct recorded_mount mount = { .below = (char *)stack->below,
						.device = stack->top.device,
						.root_hash = stack->top.root_hash,
						.fs_writable = !stack->top.fs_read_only };

		memcpy(mount.fs_type, stack->top.fs_type, sizeof mount.fs_type);
		if (vpath_add_mount(vpath, &mount) < 0)
			return err_nomem(e);
		vpath->record.local = vpath->record.local && mount_layer_is_local(&stack->top);
	}
	return 1;
}

int vpath_adopt(struct volume_path *vpath, const struct mount_view *view, struct err *e)
{
	/* With nothing mounted, what was recorded stays: the path is then missing, not empty. */
	if (view->count > 0 && vpath_record_mounts(vpath, view, e) < 0)
		return -1;
	state_change(&vpath->state, EVENT_UP);
	return 0;
}
