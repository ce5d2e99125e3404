#include "supervisor/recovery/plan.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/path.h"
#include "supervisor/volume/call.h"
#include "supervisor/volume/secrets/choose.h"

static enum mount_health mount_health_of(const struct volume_path *vpath)
{
	return vpath_health(vpath, vpath_view(vpath));
}

static bool parent_is_gone(const struct volume_path *vpath)
{
	return !vpath->work.seen->from_table &&
	       vpath_view(vpath)->existing < path_parent_length(vpath->path, strlen(vpath->path));
}

static bool is_abandoned(const struct volume_table *volumes, const struct volume_path *vpath)
{
	const struct volume_path *target;
	char parent[PATH_MAX];

	if (vpath->volume->managed || !parent_is_gone(vpath))
		return false;
	if (vpath->kind != VPATH_STAGING)
		return true;
	TAILQ_FOREACH(target, &vpath->volume->paths, entry)
		if (vpath_is_target_of(target, vpath) && !parent_is_gone(target))
			return false;
	/* A directory of nssup's own was not the orchestrator's to remove. */
	snprintf(parent, sizeof parent, "%.*s",
		 (int)path_parent_length(vpath->path, strlen(vpath->path)), vpath->path);
	return !made_dir_find(volumes, parent);
}

/* A stage that mounts nothing, repeated for a volume from before nssup, looks like a first one. */
static bool is_undoable(const struct volume_table *volumes, const struct volume_path *vpath)
{
	return !vpath->state.inherited &&
	       (vpath->kind != VPATH_STAGING || vpath_view(vpath)->count > 0 ||
		vpath->volume->managed || made_dir_find(volumes, vpath->path));
}

/* What the volume's other targets say about this path. */
static void add_target_facts(struct path_facts *f, const struct volume_path *vpath)
{
	const struct volume_path *target;

	TAILQ_FOREACH(target, &vpath->volume->paths, entry) {
		bool its_own = vpath_is_target_of(target, vpath);

		if (target == vpath || target->kind != VPATH_TARGET ||
		    vpath_view(target)->count == 0 || (vpath->kind == VPATH_STAGING && !its_own))
			continue;
		/* It comes down first, in the same turn. */
		if (its_own && !vpath->state.wanted && target->state.phase == PHASE_TEARDOWN)
			continue;
		if (mount_health_of(target) == MOUNT_OK || !vpath->state.wanted)
			f->live_targets = true;
		if (its_own && mount_health_of(target) == MOUNT_DEAD)
			f->daemon_died = true;
	}
}

static void add_staging_facts(struct path_facts *f, const struct volume_table *volumes,
			      const struct volume_path *vpath)
{
	const struct volume_path *staging = vpath_staging(volumes, vpath);

	if (!staging)
		return;
	f->staged = true;
	f->staging = staging->work.planned;
	f->staging_holds =
		mount_health_of(staging) == MOUNT_OK &&
		(staging->state.phase == PHASE_UP || staging->work.planned == RECOVERY_ADOPT) &&
		vpath_view(staging)->count > 0;
}

/* While its target is there, it is recovered with that. */
static enum recovery_action action_for_scratch(const struct volume_table *volumes,
					       const struct volume_path *vpath)
{
	const struct volume_path *target = scratch_target(volumes, vpath);

	if (!scratch_is_spent(volumes, vpath) && target->work.planned != RECOVERY_REPLACE)
		return RECOVERY_NONE;
	return vpath->state.phase == PHASE_DOWN ? RECOVERY_RELEASE : RECOVERY_TEARDOWN;
}

bool vpath_was_refused(const struct volume_path *vpath)
{
	return vpath->state.phase == PHASE_SETUP && !vpath->state.wanted &&
	       !vpath->state.established && !vpath->observed.overdue &&
	       vpath->kind != VPATH_SCRATCH && !vpath->volume->managed;
}

void plan_volume(struct op *op, struct plan_terms terms)
{
	const struct node *node = op->node;
	const struct volume *volume = op->volume;
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		const struct mount_view *view = vpath_view(vpath);
		struct path_facts f = {
			.level = vpath_level(vpath),
			.state = vpath->state,
			.health = mount_health_of(vpath),
			.mounted = view->count > 0,
			.has_copies = vpath_has_copies(vpath, view),
			.ownership_pending = vpath->record.ownership != OWNERSHIP_SETTLED ||
					     vpath_has_lost_map(vpath, view),
			.undoable = is_undoable(&node->volumes, vpath),
			.abandoned = is_abandoned(&node->volumes, vpath),
			.has_request = volume->managed || vpath->record.request.size > 0,
			.has_secrets = volume->managed ? managed_has_secrets(node, op, volume)
						       : vpath_has_secrets(node, op, vpath),
			.asked = terms.named ||
				 (volume->managed && !volume->managed->containers.own_attachment),
			.managed = volume->managed,
			.forced = terms.forced,
			.ephemeral = vpath->record.traits.ephemeral,
			.shareable = vpath->record.traits.shareable,
			.daemon_died =
				vpath->state.daemon_died || mount_health_of(vpath) == MOUNT_DEAD,
		};

		add_target_facts(&f, vpath);
		add_staging_facts(&f, &node->volumes, vpath);
		vpath->work.planned = vpath->kind == VPATH_SCRATCH
					      ? action_for_scratch(&node->volumes, vpath)
					      : recovery_action_for(&f);
		if (vpath_is_busy(op, vpath) && !terms.forced)
			vpath->work.planned = RECOVERY_AWAIT_CALL;
		if (terms.only_dead &&
		    (!f.daemon_died || !f.state.wanted || vpath->observed.heal_unmounted))
			vpath->work.planned = RECOVERY_NONE;
		if (terms.only_refused && !vpath_was_refused(vpath))
			vpath->work.planned = RECOVERY_NONE;
	}
}

bool plan_is_possible(const struct volume_path *vpath, struct plan_terms terms)
{
	return recovery_action_is_ours(vpath->work.planned) &&
	       (!recovery_action_needs_plugin(vpath->work.planned) || terms.with_plugin);
}

bool plan_needs_network(const struct op *op, struct plan_terms terms)
{
	const struct volume *volume = op->volume;
	const struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		/* A mount that exists is only confirmed. */
		bool mounts_anew = vpath->work.planned == RECOVERY_REPLACE ||
				   (vpath->work.planned == RECOVERY_SETUP &&
				    (vpath_view(vpath)->count == 0 ||
				     vpath->observed.probe_result != MOUNT_OK));
		bool from_staging =
			vpath_staging(&op->node->volumes, vpath) && !vpath->state.established;

		if (plan_is_possible(vpath, terms) && mounts_anew && !vpath->record.local &&
		    !from_staging &&
		    (vpath->record.mount_count > 0 ||
		     (vpath->kind != VPATH_STAGING && !volume->managed)))
			return true;
	}
	return false;
}
