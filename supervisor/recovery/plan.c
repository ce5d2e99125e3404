#include "supervisor/recovery/plan.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/path.h"
#include "supervisor/volume/compose.h"
#include "supervisor/volume/managed.h"
#include "supervisor/volume/scratch.h"

static enum mount_health mount_health_of(const struct volume_path *vpath)
{
	return vpath_health(vpath, &vpath->seen->view);
}

static bool parent_is_gone(const struct volume_path *vpath)
{
	return !vpath->seen->from_table &&
	       vpath->seen->view.existing < path_parent_length(vpath->path, strlen(vpath->path));
}

static bool is_abandoned(const struct volume_table *volumes, const struct volume_path *vpath)
{
	const struct volume_path *target;
	char parent[PATH_MAX];

	if (vpath->volume->managed || !parent_is_gone(vpath))
		return false;
	if (vpath->level == LEVEL_PUBLISH)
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
	return !vpath->inherited && (vpath->level == LEVEL_PUBLISH || vpath->seen->view.count > 0 ||
				     vpath->volume->managed || made_dir_find(volumes, vpath->path));
}

/* What the volume's other targets say about this path. */
static void hear_targets(struct finding *f, const struct volume_path *vpath)
{
	const struct volume_path *target;

	TAILQ_FOREACH(target, &vpath->volume->paths, entry) {
		bool its_own = vpath_is_target_of(target, vpath);

		if (target == vpath || target->level != LEVEL_PUBLISH || target->stands_for ||
		    target->seen->view.count == 0 || (vpath->level == LEVEL_STAGE && !its_own))
			continue;
		/* It comes down first, in the same turn. */
		if (its_own && !vpath->wanted && target->phase == PHASE_TEARDOWN)
			continue;
		if (mount_health_of(target) == MOUNT_OK || !vpath->wanted)
			f->live_targets = true;
		if (its_own && mount_health_of(target) == MOUNT_DEAD)
			f->daemon_died = true;
	}
}

static void hear_staging(struct finding *f, const struct volume_table *volumes,
			 const struct volume_path *vpath)
{
	const struct volume_path *staging =
		volume_find_path(volumes, vpath->volume, LEVEL_STAGE, vpath->staging_path);

	if (!staging)
		return;
	f->staged = true;
	f->staging = staging->planned;
	f->staging_holds = mount_health_of(staging) == MOUNT_OK &&
			   (staging->phase == PHASE_UP || staging->planned == RECOVERY_ADOPT) &&
			   staging->seen->view.count > 0;
}

/* While its target is there, it is that one's to mend. */
static enum recovery_action action_for_scratch(const struct volume_table *volumes,
					       const struct volume_path *vpath)
{
	const struct volume_path *target = vpath_find(volumes, vpath->stands_for);

	if (!scratch_is_spent(volumes, vpath) && target->planned != RECOVERY_REPLACE)
		return RECOVERY_NONE;
	return vpath->phase == PHASE_DOWN ? RECOVERY_RELEASE : RECOVERY_TEARDOWN;
}

bool vpath_was_refused(const struct volume_path *vpath)
{
	return vpath->phase == PHASE_SETUP && !vpath->wanted && !vpath->established &&
	       !vpath->overdue && !vpath->stands_for && !vpath->volume->managed;
}

void plan_volume(struct op *op, struct plan_terms terms)
{
	const struct node *node = op->node;
	const struct volume *volume = op->volume;
	struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		const struct mount_view *view = &vpath->seen->view;
		struct finding f = {
			.level = vpath->level,
			.phase = vpath->phase,
			.health = mount_health_of(vpath),
			.wanted = vpath->wanted,
			.established = vpath->established,
			.mounted = view->count > 0,
			.has_copies = view_has_copies(view),
			.ownership_pending = vpath->ownership != OWNERSHIP_SETTLED,
			.undoable = is_undoable(&node->volumes, vpath),
			.abandoned = is_abandoned(&node->volumes, vpath),
			.has_request = volume->managed || vpath->request.size > 0,
			.has_secrets = volume->managed
					       ? managed_has_secrets(node, volume, op->secrets)
					       : vpath_has_secrets(node, vpath, op->secrets),
			.asked = terms.named || volume->managed,
			.forced = terms.forced,
			.ephemeral = vpath->traits.ephemeral,
			.shareable = vpath->traits.shareable,
			.daemon_died = vpath->daemon_died || mount_health_of(vpath) == MOUNT_DEAD,
		};

		hear_targets(&f, vpath);
		hear_staging(&f, &node->volumes, vpath);
		vpath->planned = vpath->stands_for ? action_for_scratch(&node->volumes, vpath)
						   : recovery_action_for(&f);
		if (terms.only_dead && (!f.daemon_died || !f.wanted || vpath->uncovered))
			vpath->planned = RECOVERY_NONE;
		if (terms.only_refused && !vpath_was_refused(vpath))
			vpath->planned = RECOVERY_NONE;
	}
}

bool plan_is_possible(const struct volume_path *vpath, struct plan_terms terms)
{
	return recovery_action_is_ours(vpath->planned) &&
	       (!recovery_action_needs_plugin(vpath->planned) || terms.with_plugin);
}

bool plan_needs_network(const struct op *op, struct plan_terms terms)
{
	const struct volume *volume = op->volume;
	const struct volume_path *vpath;

	TAILQ_FOREACH(vpath, &volume->paths, entry) {
		/* A mount that exists is only confirmed. */
		bool mounts_anew =
			vpath->planned == RECOVERY_REPLACE ||
			(vpath->planned == RECOVERY_SETUP &&
			 (vpath->seen->view.count == 0 || vpath->probe_result != MOUNT_OK));
		bool from_staging = volume_find_path(&op->node->volumes, volume, LEVEL_STAGE,
						     vpath->staging_path) &&
				    !vpath->established;

		if (plan_is_possible(vpath, terms) && mounts_anew && !vpath->local &&
		    !from_staging &&
		    (vpath->mount_count > 0 || (vpath->level == LEVEL_PUBLISH && !volume->managed)))
			return true;
	}
	return false;
}
