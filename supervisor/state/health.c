#include "supervisor/state/health.h"

#include <string.h>

enum mount_health vpath_health(const struct volume_path *vpath, const struct mount_view *view)
{
	if (view->count > 0 && vpath->probe_result != MOUNT_OK)
		return vpath->probe_result;
	if (!vpath->wanted || !vpath->established)
		return MOUNT_OK;
	if (vpath->phase != PHASE_UP && view->count == 0)
		return MOUNT_MISSING;
	/* The device may differ: a plugin that heals itself mounts anew. */
	for (unsigned i = 0; i < vpath->mount_count; i++) {
		const struct mount_stack *stack = mount_view_find(view, vpath->mounts[i].below);

		if (!stack)
			return MOUNT_MISSING;
		if (strcmp(stack->top.fs_type, vpath->mounts[i].fs_type) != 0)
			return MOUNT_FOREIGN;
	}
	return MOUNT_OK;
}

void vpath_expire_probe_result(struct volume_path *vpath, const struct mount_view *view)
{
	if (view->count > 0 && view->stacks[0].top.device == vpath->probed_device)
		return;
	vpath->probe_result = MOUNT_OK;
	vpath->device_removed = vpath->uncovered = false;
}

bool vpath_is_live(const struct volume_path *vpath, const struct mount_view *view)
{
	/* Some plugins publish a symlink or a copy, and mount nothing. */
	return view->count > 0 ||
	       (vpath->phase == PHASE_UP && vpath->mount_count == 0 && view->kind != PATH_ABSENT);
}

bool view_has_fuse(const struct mount_view *view)
{
	for (unsigned i = 0; i < view->count; i++)
		if (mount_layer_is_fuse(&view->stacks[i].top))
			return true;
	return false;
}

const struct mount_stack *vpath_excess(const struct volume_path *vpath,
				       const struct mount_view *view)
{
	/* On a path that nssup does not know, only a copy is certainly this volume's. */
	bool ours = vpath->established || (vpath->phase == PHASE_SETUP && !vpath->inherited);

	for (const struct mount_stack *stack = view->stacks; stack < view->stacks + view->count;
	     stack++)
		if (stack->copies > 0 ||
		    (ours && stack->layers > 1 && stack->layers > vpath->height))
			return stack;
	return NULL;
}

bool view_has_copies(const struct mount_view *view)
{
	for (unsigned i = 0; i < view->count; i++)
		if (view->stacks[i].copies > 0)
			return true;
	return false;
}

bool vpath_shows(const struct volume_path *vpath, dev_t device, uint64_t root_hash)
{
	for (unsigned i = 0; i < vpath->mount_count; i++)
		if (vpath->mounts[i].device == device && vpath->mounts[i].root_hash == root_hash)
			return true;
	return false;
}

static bool is_recorded(const struct volume_path *vpath, const struct mount_view *view)
{
	for (unsigned i = 0; i < vpath->mount_count; i++) {
		const struct recorded_mount *mount = &vpath->mounts[i];
		const struct mount_stack *stack = mount_view_find(view, mount->below);

		if (!stack || stack->top.device != mount->device ||
		    stack->top.root_hash != mount->root_hash ||
		    strcmp(stack->top.fs_type, mount->fs_type) != 0)
			return false;
	}
	return vpath->mount_count == view->count;
}

int vpath_record_mounts(struct volume_path *vpath, const struct mount_view *view, struct err *e)
{
	if (is_recorded(vpath, view))
		return 0;
	vpath_forget_mounts(vpath);
	vpath->local = view->count > 0;
	for (unsigned i = 0; i < view->count; i++) {
		const struct mount_stack *stack = &view->stacks[i];
		struct recorded_mount mount = { .below = (char *)stack->below,
						.device = stack->top.device,
						.root_hash = stack->top.root_hash };

		memcpy(mount.fs_type, stack->top.fs_type, sizeof mount.fs_type);
		if (vpath_add_mount(vpath, &mount) < 0)
			return err_nomem(e);
		vpath->local = vpath->local && mount_layer_is_local(&stack->top);
	}
	return 1;
}

int vpath_adopt(struct volume_path *vpath, const struct mount_view *view, struct err *e)
{
	/* With nothing mounted, what was recorded stays: the path is then missing, not empty. */
	if (view->count > 0 && vpath_record_mounts(vpath, view, e) < 0)
		return -1;
	vpath->phase = PHASE_UP;
	vpath->wanted = vpath->established = true;
	vpath->daemon_died = vpath->inherited = false;
	return 0;
}
