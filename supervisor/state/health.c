#include "supervisor/state/health.h"

#include <string.h>
#include <sys/sysmacros.h>

#include "nsutil/hash.h"
#include "nsutil/log.h"

#define FORCE "make sure that no other node uses it, then name it to 'nssup recover --force'"
#define HEAL "nssup mounts it anew; if it stays so, see its last error and run 'nssup recover'"
#define RECOVER "'nssup recover --dry-run' shows what to do"
#define STORAGE "check its server, its device and the network"

enum cause {
	CAUSE_NONE,
	CAUSE_ELSEWHERE,
	CAUSE_NOT_PROBED,
	CAUSE_PROBE_FAILED,
	CAUSE_NOT_CREATED,
	CAUSE_UNMOUNTED,
	CAUSE_REPLACED,
	CAUSE_NO_ANSWER,
	CAUSE_UNREACHABLE,
	CAUSE_FAILING,
	CAUSE_DAEMON_DIED,
	CAUSE_STALE,
	CAUSE_IO_ERROR,
	CAUSE_READ_ONLY,
	CAUSE_DEVICE_REMOVED
};

/* clang-format off */
static const struct diagnosis diagnoses[] = {
	[CAUSE_NONE] = { .health = HEALTH_OK },
	[CAUSE_ELSEWHERE] = { HEALTH_UNKNOWN, "other_namespace",
		"cannot be seen from this mount namespace",
		"give --pid with a process of the plugin's container" },
	[CAUSE_NOT_PROBED] = { HEALTH_UNKNOWN, "not_probed",
		"has not been probed yet", "ask again, or run 'nssup recover --dry-run'" },
	[CAUSE_PROBE_FAILED] = { HEALTH_UNKNOWN, "probe_failed",
		"could not be probed", "see the log: nssup may lack processes or descriptors" },
	[CAUSE_NOT_CREATED] = { HEALTH_MISSING, "not_created",
		"was never made", "correct the 'nssup volume create', or delete the volume" },
	[CAUSE_UNMOUNTED] = { HEALTH_MISSING, "unmounted", "has gone", RECOVER },
	[CAUSE_REPLACED] = { HEALTH_MISSING, "replaced",
		"has been replaced by another filesystem", "unmount that" },
	[CAUSE_NO_ANSWER] = { HEALTH_HUNG, "no_answer", "does not answer", STORAGE },
	[CAUSE_UNREACHABLE] = { HEALTH_DEAD, "unreachable", "cannot reach its server", STORAGE },
	[CAUSE_FAILING] = { HEALTH_DEAD, "failing", "answers with errors", STORAGE },
	[CAUSE_DAEMON_DIED] = { HEALTH_DEAD, "daemon_died",
		"is dead: its FUSE daemon has ended", HEAL },
	[CAUSE_STALE] = { HEALTH_DEAD, "stale",
		"is stale: the directory that it shows has been removed", FORCE },
	[CAUSE_IO_ERROR] = { HEALTH_DEAD, "io_error", "is dead: it gives I/O errors", FORCE },
	[CAUSE_READ_ONLY] = { HEALTH_DEAD, "read_only",
		"has become read-only, as the kernel makes it after errors",
		"see the kernel's log, and have the volume unstaged and checked" },
	[CAUSE_DEVICE_REMOVED] = { HEALTH_DEAD, "device_removed",
		"is dead: its device has been removed", FORCE },
};
/* clang-format on */

static bool has_become_read_only(const struct volume_path *vpath, const struct mount_view *view)
{
	for (unsigned i = 0; i < vpath->record.mount_count; i++) {
		const struct recorded_mount *mount = &vpath->record.mounts[i];
		const struct mount_stack *stack = mount_view_find(view, mount->below);

		if (mount->fs_writable && stack && stack->top.device == mount->device &&
		    stack->top.fs_read_only)
			return !vpath->record.traits.read_only && !vpath->record.traits.block &&
			       !stack->top.read_only;
	}
	return false;
}

/* What the mount table alone shows. */
static enum mount_health compare_with_record(const struct volume_path *vpath,
					     const struct mount_view *view)
{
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
	return has_become_read_only(vpath, view) ? MOUNT_BROKEN : MOUNT_OK;
}

static bool probe_found_fault(const struct volume_path *vpath)
{
	return vpath->observed.probe_result != MOUNT_OK &&
	       vpath->observed.probe_result != MOUNT_UNKNOWN;
}

enum mount_health vpath_health(const struct volume_path *vpath, const struct mount_view *view)
{
	enum mount_health by_table = compare_with_record(vpath, view);

	if (view->count > 0 && (probe_found_fault(vpath) || by_table == MOUNT_OK))
		return vpath->observed.probe_result;
	return by_table;
}

bool vpath_is_settled(const struct volume_path *vpath, const struct mount_view *view)
{
	return vpath->state.phase == PHASE_UP && vpath->state.wanted &&
	       vpath->record.ownership == OWNERSHIP_SETTLED && !vpath_has_copies(vpath, view) &&
	       !vpath_has_lost_map(vpath, view);
}

bool vpath_needs_heal(const struct volume_path *vpath)
{
	return vpath->kind != VPATH_SCRATCH && vpath->state.wanted && vpath->state.established &&
	       !vpath->record.traits.ephemeral && !vpath->observed.heal_unmounted &&
	       (vpath->observed.probe_result == MOUNT_DEAD || vpath->state.daemon_died);
}

static enum cause cause_of_failure(const struct path_observed *observed)
{
	static const enum cause causes[] = {
		[PROBE_WORKS] = CAUSE_READ_ONLY,         [PROBE_INCONCLUSIVE] = CAUSE_READ_ONLY,
		[PROBE_UNREACHABLE] = CAUSE_UNREACHABLE, [PROBE_FAILING] = CAUSE_FAILING,
		[PROBE_IO_ERROR] = CAUSE_IO_ERROR,       [PROBE_STALE] = CAUSE_STALE,
		[PROBE_DAEMON_GONE] = CAUSE_DAEMON_DIED, [PROBE_READ_ONLY] = CAUSE_READ_ONLY,
	};

	return observed->device_removed ? CAUSE_DEVICE_REMOVED : causes[observed->probe.finding];
}

static struct diagnosis diagnose(const struct volume_path *vpath, enum mount_health health,
				 bool mounted)
{
	struct diagnosis failure = diagnoses[cause_of_failure(&vpath->observed)];
	/* Nobody has been told that it works, or needs it to. */
	bool unused = !mounted || !vpath->state.wanted || !vpath->state.established;

	switch (health) {
	case MOUNT_OK:
		return diagnoses[unused || vpath->observed.seen_working ? CAUSE_NONE
									: CAUSE_NOT_PROBED];
	case MOUNT_UNKNOWN:
		return diagnoses[CAUSE_PROBE_FAILED];
	case MOUNT_MISSING:
		return diagnoses[CAUSE_UNMOUNTED];
	case MOUNT_FOREIGN:
		return diagnoses[CAUSE_REPLACED];
	case MOUNT_HUNG:
		return diagnoses[CAUSE_NO_ANSWER];
	case MOUNT_DEAD:
		failure.remedy = vpath_needs_heal(vpath) ? HEAL : RECOVER;
		return failure;
	default:
		return failure;
	}
}

struct diagnosis health_of_path(const struct volume_table *volumes, const struct volume_path *vpath,
				const struct mount_view *view)
{
	if (volumes->elsewhere)
		return diagnoses[CAUSE_ELSEWHERE];
	return diagnose(vpath, vpath_health(vpath, view), view->count > 0);
}

struct diagnosis health_as_inspected(const struct volume_path *vpath)
{
	return diagnose(vpath, vpath_health(vpath, vpath_view(vpath)),
			vpath_view(vpath)->count > 0);
}

struct diagnosis health_last_observed(const struct volume_path *vpath)
{
	enum mount_health by_table = vpath->observed.by_table;
	bool by_probe =
		by_table == MOUNT_OK || (by_table != MOUNT_MISSING && probe_found_fault(vpath));

	return diagnose(vpath, by_probe ? vpath->observed.probe_result : by_table,
			vpath->record.mount_count > 0);
}

struct volume_health health_of_volume(const struct volume_table *volumes,
				      const struct volume *volume, const struct mount_table *table,
				      int proc_fd)
{
	struct volume_health result = { .busy = volume_has_work(volume) && volumes->writer };
	bool unfinished = volume_pending_call(volume) || volume_has_unfinished_heal(volume);
	const struct volume_path *vpath;
	struct mount_view view;

	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		if (!vpath_is_known(vpath) || vpath->kind == VPATH_SCRATCH)
			continue;
		mount_table_view(table, vpath->path, &view);

		struct diagnosis its = health_of_path(volumes, vpath, &view);
		if (its.health > result.worst.health)
			result.worst = its;
		unfinished = unfinished || !vpath_is_settled(vpath, &view);
	}
	if (volume->managed && volume->managed->create_failed)
		result.worst = diagnoses[CAUSE_NOT_CREATED];
	for (unsigned i = 0; i < volume->stranded_count; i++)
		unfinished = unfinished || holder_remains(&volume->stranded[i], proc_fd, table);
	/* A call that is under way is nothing to act on. */
	result.needs_attention =
		result.worst.health > HEALTH_UNKNOWN || volume->hung_calls > 0 ||
		((unfinished || result.worst.health == HEALTH_UNKNOWN) && !result.busy);
	return result;
}

const char *health_name(enum health health)
{
	static const char *const names[] = { "ok", "unknown", "missing", "hung", "dead" };

	return names[health];
}

static void log_fault(const struct volume_path *vpath, struct diagnosis found)
{
	if (found.health != HEALTH_OK && vpath->kind != VPATH_SCRATCH)
		log_warn("volume '%s': the mount at '%s' %s; %s", volume_label(vpath->volume),
			 vpath->path, found.description, found.remedy);
}

void health_forget_probe(struct volume_path *vpath)
{
	struct path_observed *observed = &vpath->observed;

	observed->probe_result = MOUNT_OK;
	observed->probe = (struct mount_probe){ .finding = PROBE_WORKS };
	observed->seen_working = observed->device_removed = observed->heal_unmounted = false;
}

void health_note_view(struct volume_path *vpath, const struct mount_view *view)
{
	if (view->count == 0 || view->stacks[0].top.device != vpath->observed.probed_device)
		health_forget_probe(vpath);
}

void health_note_table(struct volume_path *vpath, const struct mount_table *table)
{
	struct mount_view view;

	mount_table_view(table, vpath->path, &view);
	health_note_view(vpath, &view);

	enum mount_health found = compare_with_record(vpath, &view);
	if (found != MOUNT_OK && found != vpath->observed.by_table &&
	    vpath->state.phase == PHASE_UP)
		log_fault(vpath, diagnose(vpath, found, true));
	vpath->observed.by_table = found;
}

/* An errno means less from some filesystems. A soft NFS mount gives EIO while its server is away.
 */
static struct mount_probe qualify(struct mount_probe probe, const struct mount_layer *layer)
{
	if (probe.dead && probe.finding != PROBE_DAEMON_GONE && mount_layer_is_fuse(layer))
		return (struct mount_probe){ PROBE_FAILING, probe.error, false };
	if (probe.finding == PROBE_IO_ERROR && strncmp(layer->fs_type, "nfs", 3) == 0)
		return (struct mount_probe){ PROBE_UNREACHABLE, probe.error, false };
	return probe;
}

/* A share may be mounted a second time. A disk that has failed must first be unstaged. */
static bool may_be_replaced(const struct volume_path *vpath, struct mount_probe probe,
			    const struct mount_layer *layer)
{
	return probe.finding == PROBE_DAEMON_GONE ||
	       (traits_allow_remount(&vpath->record.traits) &&
		(probe.finding == PROBE_STALE ||
		 (major(layer->device) == 0 && !mount_layer_is_local(layer))));
}

static enum mount_health interpret_probe(const struct volume_path *vpath,
					 const struct job_result *result,
					 const struct mount_layer *layer)
{
	if (vpath->observed.device_removed)
		return MOUNT_BROKEN;
	if (result->status == JOB_HUNG)
		return MOUNT_HUNG;
	/* A probe that could not be made does not undo what an earlier one has found. */
	if (result->status != JOB_DONE || result->probe.finding == PROBE_INCONCLUSIVE)
		return probe_found_fault(vpath) ? vpath->observed.probe_result : MOUNT_UNKNOWN;

	struct mount_probe probe = qualify(result->probe, layer);
	if (probe.dead)
		return may_be_replaced(vpath, probe, layer) ? MOUNT_DEAD : MOUNT_BROKEN;
	if (probe.finding == PROBE_READ_ONLY)
		return MOUNT_BROKEN;
	return probe.finding == PROBE_WORKS ? MOUNT_OK : MOUNT_FAILING;
}

/* The target shows its bottom layer, though its scratch mount is up and no heal is under way. */
static bool heal_was_unmounted(const struct volume_path *target)
{
	const struct mount_layer *top = &vpath_view(target)->stacks[0].top;
	const struct volume_path *scratch = vpath_scratch(target);
	const struct recorded_mount *healed = target->record.mounts;

	/* Its directory may have been removed in its turn. And the kernel itself takes a heal off a
	 * stale NFS root, when another mount looks that directory up. */
	if (target->observed.probe.finding == PROBE_STALE)
		return false;
	return scratch && healed && !vpath_shows(target, top->device, top->root_hash) &&
	       scratch->state.phase == PHASE_UP &&
	       vpath_shows(scratch, healed->device, healed->root_hash);
}

void health_note_probe(struct volume_path *vpath, const struct job_result *result)
{
	struct path_observed *observed = &vpath->observed;
	struct observation *seen = vpath->work.seen;
	enum mount_health before = observed->probe_result;
	enum mount_health found =
		interpret_probe(vpath, result, &seen->view.stacks[seen->probed].top);

	if (result->status == JOB_DONE && result->probe.finding != PROBE_INCONCLUSIVE)
		observed->probe = qualify(result->probe, &seen->view.stacks[seen->probed].top);
	if (observed->probe.finding == PROBE_STALE)
		vpath->volume->unshared_flag =
			mount_unshared_flag(seen->view.stacks[seen->probed].top.fs_type);
	observed->probe_result = found;
	observed->seen_working = found == MOUNT_OK;
	observed->heal_unmounted = found == MOUNT_DEAD && heal_was_unmounted(vpath);
	observed->probed_device = seen->view.stacks[0].top.device;
	seen->probed = found == MOUNT_OK ? seen->probed + 1 : MOUNT_VIEW_MAX;
	if (found != before && found != MOUNT_OK)
		log_fault(vpath, diagnose(vpath, found, true));
	if (found != before && result->status == JOB_FAILED)
		log_warn("volume '%s': %s", volume_label(vpath->volume), result->err.msg);
}

void health_note_bind(struct volume_path *vpath, const struct volume_path *source)
{
	const struct mount_view *view = vpath_view(vpath);

	vpath->work.seen->probed = MOUNT_VIEW_MAX;
	if (view->count == 0 || !source || !source->observed.seen_working ||
	    source->observed.probed_device != view->stacks[0].top.device)
		return;
	health_forget_probe(vpath);
	vpath->observed.seen_working = true;
	vpath->observed.probed_device = source->observed.probed_device;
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
