#include "supervisor/ledger/sight.h"

#include <string.h>

enum sight site_sight(const struct site *site, const struct mount_view *view)
{
	if (view->count > 0 && site->ailment != SIGHT_OK)
		return site->ailment;
	if (!site->wanted || !site->established)
		return SIGHT_OK;
	if (site->phase != PHASE_UP && view->count == 0)
		return SIGHT_MISSING;
	/* The device may differ: a plugin that heals itself mounts anew. */
	for (unsigned i = 0; i < site->mount_count; i++) {
		const struct mount_stack *stack = mount_view_find(view, site->mounts[i].below);

		if (!stack)
			return SIGHT_MISSING;
		if (strcmp(stack->top.fs_type, site->mounts[i].fs_type) != 0)
			return SIGHT_FOREIGN;
	}
	return SIGHT_OK;
}

void site_expire_ailment(struct site *site, const struct mount_view *view)
{
	if (view->count > 0 && view->stacks[0].top.device == site->ailing_device)
		return;
	site->ailment = SIGHT_OK;
	site->device_removed = site->uncovered = false;
}

bool site_is_live(const struct site *site, const struct mount_view *view)
{
	/* Some plugins publish a symlink or a copy, and mount nothing. */
	return view->count > 0 ||
	       (site->phase == PHASE_UP && site->mount_count == 0 && view->kind != PATH_ABSENT);
}

bool view_has_fuse(const struct mount_view *view)
{
	for (unsigned i = 0; i < view->count; i++)
		if (mount_layer_is_fuse(&view->stacks[i].top))
			return true;
	return false;
}

const struct mount_stack *site_excess(const struct site *site, const struct mount_view *view)
{
	/* On a path that nssup does not know, only a copy is certainly this volume's. */
	bool ours = site->established || (site->phase == PHASE_RISING && !site->inherited);

	for (const struct mount_stack *stack = view->stacks; stack < view->stacks + view->count;
	     stack++)
		if (stack->copies > 0 ||
		    (ours && stack->layers > 1 && stack->layers > site->height))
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

bool site_shows(const struct site *site, dev_t device, uint64_t root_hash)
{
	for (unsigned i = 0; i < site->mount_count; i++)
		if (site->mounts[i].device == device && site->mounts[i].root_hash == root_hash)
			return true;
	return false;
}

static bool is_recorded(const struct site *site, const struct mount_view *view)
{
	for (unsigned i = 0; i < site->mount_count; i++) {
		const struct recorded_mount *mount = &site->mounts[i];
		const struct mount_stack *stack = mount_view_find(view, mount->below);

		if (!stack || stack->top.device != mount->device ||
		    stack->top.root_hash != mount->root_hash ||
		    strcmp(stack->top.fs_type, mount->fs_type) != 0)
			return false;
	}
	return site->mount_count == view->count;
}

int site_record_mounts(struct site *site, const struct mount_view *view, struct err *e)
{
	if (is_recorded(site, view))
		return 0;
	site_forget_mounts(site);
	site->local = view->count > 0;
	for (unsigned i = 0; i < view->count; i++) {
		const struct mount_stack *stack = &view->stacks[i];
		struct recorded_mount mount = { .below = (char *)stack->below,
						.device = stack->top.device,
						.root_hash = stack->top.root_hash };

		memcpy(mount.fs_type, stack->top.fs_type, sizeof mount.fs_type);
		if (site_add_mount(site, &mount) < 0)
			return err_nomem(e);
		site->local = site->local && mount_layer_is_local(&stack->top);
	}
	return 1;
}

int site_adopt(struct site *site, const struct mount_view *view, struct err *e)
{
	/* With nothing mounted, what was recorded stays: the site is then missing, not empty. */
	if (view->count > 0 && site_record_mounts(site, view, e) < 0)
		return -1;
	site->phase = PHASE_UP;
	site->wanted = site->established = true;
	site->daemon_died = site->inherited = false;
	return 0;
}
