#include "supervisor/recovery/plan.h"

#include <stdio.h>
#include <string.h>

#include "nsutil/path.h"
#include "supervisor/volume/compose.h"
#include "supervisor/volume/managed.h"
#include "supervisor/volume/scratch.h"

static enum sight sight_of(const struct site *site)
{
	return site_sight(site, &site->seen->view);
}

static bool parent_is_gone(const struct site *site)
{
	return !site->seen->from_table &&
	       site->seen->view.existing < path_parent_length(site->path, strlen(site->path));
}

static bool is_abandoned(const struct ledger *ledger, const struct site *site)
{
	const struct site *target;
	char parent[PATH_MAX];

	if (site->volume->managed || !parent_is_gone(site))
		return false;
	if (site->level == LEVEL_PUBLISH)
		return true;
	TAILQ_FOREACH(target, &site->volume->sites, entry)
		if (site_is_target_of(target, site) && !parent_is_gone(target))
			return false;
	/* A directory of nssup's own was not the orchestrator's to remove. */
	snprintf(parent, sizeof parent, "%.*s",
		 (int)path_parent_length(site->path, strlen(site->path)), site->path);
	return !ledger_dir(ledger, parent);
}

/* A stage that mounts nothing, repeated for a volume from before nssup, looks like a first one. */
static bool is_undoable(const struct ledger *ledger, const struct site *site)
{
	return !site->inherited && (site->level == LEVEL_PUBLISH || site->seen->view.count > 0 ||
				    site->volume->managed || ledger_dir(ledger, site->path));
}

/* What the volume's other targets say about this site. */
static void hear_targets(struct finding *f, const struct site *site)
{
	const struct site *target;

	TAILQ_FOREACH(target, &site->volume->sites, entry) {
		bool its_own = site_is_target_of(target, site);

		if (target == site || target->level != LEVEL_PUBLISH || target->stands_for ||
		    target->seen->view.count == 0 || (site->level == LEVEL_STAGE && !its_own))
			continue;
		/* It comes down first, in the same turn. */
		if (its_own && !site->wanted && target->phase == PHASE_FALLING)
			continue;
		if (sight_of(target) == SIGHT_OK || !site->wanted)
			f->live_targets = true;
		if (its_own && sight_of(target) == SIGHT_DEAD)
			f->daemon_died = true;
	}
}

static void hear_staging(struct finding *f, const struct ledger *ledger, const struct site *site)
{
	const struct site *staging =
		volume_site(ledger, site->volume, LEVEL_STAGE, site->staging_path);

	if (!staging)
		return;
	f->staged = true;
	f->staging = staging->planned;
	f->staging_holds = sight_of(staging) == SIGHT_OK &&
			   (staging->phase == PHASE_UP || staging->planned == REMEDY_ADOPT) &&
			   staging->seen->view.count > 0;
}

/* While its target is there, it is that one's to mend. */
static enum remedy remedy_for_scratch(const struct ledger *ledger, const struct site *site)
{
	const struct site *target = ledger_site(ledger, site->stands_for);

	if (!scratch_is_spent(ledger, site) && target->planned != REMEDY_REPLACE)
		return REMEDY_NONE;
	return site->phase == PHASE_DOWN ? REMEDY_RELEASE : REMEDY_LOWER;
}

bool site_was_refused(const struct site *site)
{
	return site->phase == PHASE_RISING && !site->wanted && !site->established &&
	       !site->overdue && !site->stands_for && !site->volume->managed;
}

void plan_volume(struct op *op, struct plan_terms terms)
{
	const struct node *node = op->node;
	const struct volume *volume = op->volume;
	struct site *site;

	TAILQ_FOREACH(site, &volume->sites, entry) {
		const struct mount_view *view = &site->seen->view;
		struct finding f = {
			.level = site->level,
			.phase = site->phase,
			.sight = sight_of(site),
			.wanted = site->wanted,
			.established = site->established,
			.mounted = view->count > 0,
			.has_copies = view_has_copies(view),
			.ownership_pending = site->ownership != OWNERSHIP_SETTLED,
			.undoable = is_undoable(&node->ledger, site),
			.abandoned = is_abandoned(&node->ledger, site),
			.has_request = volume->managed || site->request.size > 0,
			.has_secrets = volume->managed
					       ? managed_has_secrets(node, volume, op->secrets)
					       : site_has_secrets(node, site, op->secrets),
			.asked = terms.named || volume->managed,
			.forced = terms.forced,
			.ephemeral = site->traits.ephemeral,
			.shareable = site->traits.shareable,
			.daemon_died = site->daemon_died || sight_of(site) == SIGHT_DEAD,
		};

		hear_targets(&f, site);
		hear_staging(&f, &node->ledger, site);
		site->planned =
			site->stands_for ? remedy_for_scratch(&node->ledger, site) : remedy_for(&f);
		if (terms.only_dead && (!f.daemon_died || !f.wanted || site->uncovered))
			site->planned = REMEDY_NONE;
		if (terms.only_refused && !site_was_refused(site))
			site->planned = REMEDY_NONE;
	}
}

bool plan_is_possible(const struct site *site, struct plan_terms terms)
{
	return remedy_is_ours(site->planned) &&
	       (!remedy_needs_plugin(site->planned) || terms.with_plugin);
}

bool plan_needs_network(const struct op *op, struct plan_terms terms)
{
	const struct volume *volume = op->volume;
	const struct site *site;

	TAILQ_FOREACH(site, &volume->sites, entry) {
		/* A mount that exists is only confirmed. */
		bool mounts_anew = site->planned == REMEDY_REPLACE ||
				   (site->planned == REMEDY_RAISE &&
				    (site->seen->view.count == 0 || site->ailment != SIGHT_OK));
		bool from_staging =
			volume_site(&op->node->ledger, volume, LEVEL_STAGE, site->staging_path) &&
			!site->established;

		if (plan_is_possible(site, terms) && mounts_anew && !site->local && !from_staging &&
		    (site->mount_count > 0 || (site->level == LEVEL_PUBLISH && !volume->managed)))
			return true;
	}
	return false;
}
