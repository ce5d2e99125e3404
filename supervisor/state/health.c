#include "supervisor/state/health.h"

#include <string.h>
#include <sys/param.h>

#include "nsutil/hash.h"
#include "nsutil/log.h"

enum mount_health vpath_health(const struct volume_path *vpath, const struct mount_view *view)
{
	if (view->count > 0 && vpath->observed.probe_result != MOUNT_OK)
		return vpath->observed.probe_result;
	if (!vpath->state.wanted || !vpath->state.established)
		return MOUNT_OK;
	if (vpath->state.phase != PHASE_UP && view->count == 0)
		return MOUNT_MISSING;
	/* The device may differ: a plugin that heals itself mounts anew. */
	for (unsigned i = 0; i < vpath->record.mount_count; i++) {
		const struct mount_stack *stack =
			mount_view_find(view, vpath->record.mounts[i].below);

		if (!stack)
			return MOUNT_MISSING;
		if (strcmp(stack->top.fs_type, vpath->record.mounts[i].fs_type) != 0)
			return MOUNT_FOREIGN;
	}
	return MOUNT_OK;
}

bool vpath_is_settled(const struct volume_path *vpath, const struct mount_view *view)
{
	return vpath->state.phase == PHASE_UP && vpath->state.wanted &&
	       vpath->record.ownership == OWNERSHIP_SETTLED && !view_has_copies(view);
}

bool vpath_needs_heal(const struct volume_path *vpath)
{
	return vpath->kind != VPATH_SCRATCH && vpath->state.wanted && vpath->state.established &&
	       !vpath->record.traits.ephemeral && !vpath->observed.heal_unmounted &&
	       (vpath->observed.probe_result == MOUNT_DEAD || vpath->state.daemon_died);
}

static enum health summarize(enum mount_health health)
{
	static const enum health summaries[MOUNT_HEALTH_COUNT] = {
		[MOUNT_OK] = HEALTH_OK,           [MOUNT_MISSING] = HEALTH_MISSING,
		[MOUNT_FOREIGN] = HEALTH_MISSING, [MOUNT_DEAD] = HEALTH_DEAD,
		[MOUNT_BROKEN] = HEALTH_DEAD,     [MOUNT_HUNG] = HEALTH_HUNG,
	};

	return summaries[health];
}

enum health health_of_path(const struct volume_table *volumes, const struct volume_path *vpath,
			   const struct mount_view *view)
{
	return volumes->elsewhere ? HEALTH_UNKNOWN : summarize(vpath_health(vpath, view));
}

enum health health_last_observed(const struct volume_path *vpath)
{
	return summarize(vpath->observed.vanished ? MOUNT_MISSING : vpath->observed.probe_result);
}

struct volume_health health_of_volume(const struct volume_table *volumes,
				      const struct volume *volume, const struct mount_table *table,
				      int proc_fd)
{
	struct volume_health result = { .busy = volume_is_busy(volume) && volumes->writer };
	bool unfinished = volume_pending_call(volume) || volume_has_unfinished_heal(volume);
	const struct volume_path *vpath;
	struct mount_view view;

	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		if (!vpath_is_known(vpath) || vpath->kind == VPATH_SCRATCH)
			continue;
		mount_table_view(table, vpath->path, &view);
		result.health = MAX(result.health, health_of_path(volumes, vpath, &view));
		unfinished = unfinished || !vpath_is_settled(vpath, &view);
	}
	if (volume->managed && volume->managed->create_failed)
		result.health = HEALTH_MISSING;
	for (unsigned i = 0; i < volume->stranded_count; i++)
		unfinished = unfinished || holder_remains(&volume->stranded[i], proc_fd);
	/* A call that is under way is nothing to act on. */
	result.needs_attention = result.health != HEALTH_OK || (unfinished && !result.busy);
	return result;
}

const char *health_name(enum health health)
{
	static const char *const names[] = { "ok", "missing", "hung", "dead", "unknown" };

	return names[health];
}

void health_note_view(struct volume_path *vpath, const struct mount_view *view)
{
	if (view->count > 0 && view->stacks[0].top.device == vpath->observed.probed_device)
		return;
	vpath->observed.probe_result = MOUNT_OK;
	vpath->observed.device_removed = vpath->observed.heal_unmounted = false;
}

void health_note_table(struct volume_path *vpath, const struct mount_table *table)
{
	struct mount_view view;

	mount_table_view(table, vpath->path, &view);
	health_note_view(vpath, &view);

	bool vanished = summarize(vpath_health(vpath, &view)) == HEALTH_MISSING;
	if (vanished && !vpath->observed.vanished && vpath->state.phase == PHASE_UP)
		log_warn("volume '%s': the mount at '%s' has gone; 'nssup recover --dry-run' "
			 "shows what to do",
			 volume_label(vpath->volume), vpath->path);
	vpath->observed.vanished = vanished;
}

static enum mount_health diagnose(const struct job_result *result)
{
	if (result->status == JOB_HUNG)
		return MOUNT_HUNG;
	if (result->status != JOB_DONE || result->probe.error == 0)
		return MOUNT_OK;
	return result->probe.daemon_gone ? MOUNT_DEAD : MOUNT_BROKEN;
}

/* The target shows its bottom layer, though its scratch mount is up and no heal is under way. */
static bool heal_was_unmounted(const struct volume_path *target)
{
	const struct mount_layer *top = &vpath_view(target)->stacks[0].top;
	const struct volume_path *scratch = vpath_scratch(target);
	const struct recorded_mount *healed = target->record.mounts;

	return scratch && healed && !vpath_shows(target, top->device, top->root_hash) &&
	       scratch->state.phase == PHASE_UP &&
	       vpath_shows(scratch, healed->device, healed->root_hash);
}

void health_note_probe(struct volume_path *vpath, const struct job_result *probe)
{
	static const char *const alarms[MOUNT_HEALTH_COUNT] = {
		[MOUNT_DEAD] = "is dead: its FUSE daemon has ended",
		[MOUNT_BROKEN] =
			"is failing; check its storage, then see 'nssup recover --dry-run'",
		[MOUNT_HUNG] = "does not answer; check its storage and the network",
	};
	struct path_observed *observed = &vpath->observed;
	struct observation *seen = vpath->work.seen;
	enum mount_health found = observed->device_removed ? MOUNT_BROKEN : diagnose(probe);

	if (found != MOUNT_OK && found != observed->probe_result && vpath->kind != VPATH_SCRATCH)
		log_warn("volume '%s': the mount at '%s' %s", volume_label(vpath->volume),
			 vpath->path, alarms[found]);
	observed->probe_result = found;
	observed->heal_unmounted = found == MOUNT_DEAD && heal_was_unmounted(vpath);
	observed->probed_device = seen->view.stacks[0].top.device;
	seen->probed = found == MOUNT_OK ? seen->probed + 1 : MOUNT_VIEW_MAX;
}

static bool is_on_device(const struct recorded_mount *mount, dev_t device, const char *name)
{
	/* A raw block volume is a bind of the device's node. */
	return mount->device == device ||
	       (strcmp(mount->fs_type, "devtmpfs") == 0 &&
		mount->root_hash == hash_text(hash_text(HASH_START, "/"), name));
}

void health_note_removal(struct volume_path *vpath, dev_t device, const char *name)
{
	const struct recorded_mount *mount = vpath->record.mounts;

	if (vpath->state.phase != PHASE_UP || !mount || !is_on_device(mount, device, name))
		return;
	log_warn("volume '%s': the device '%s' under '%s' has been removed",
		 volume_label(vpath->volume), name, vpath->path);
	vpath->observed.probe_result = MOUNT_BROKEN;
	vpath->observed.probed_device = mount->device;
	vpath->observed.device_removed = true;
}
