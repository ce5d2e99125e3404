#include "supervisor/volume/look.h"

#include <string.h>

#include "nsutil/log.h"
#include "nsutil/mount/table.h"
#include "supervisor/volume/scratch.h"

static int read_from_table(struct op *op, struct sighting *seen, const char *path)
{
	struct mount_table *table = mount_table_read(&op->node->ns, &op->err);

	if (!table)
		return -1;
	mount_table_view(table, path, &seen->view);
	mount_table_free(table);
	seen->from_table = true;
	return 0;
}

static void inspected(struct op *op)
{
	struct site *site = op->looked_at;
	struct sighting *seen = calloc(1, sizeof *seen);

	if (!seen) {
		op_fail_nomem(op);
		return;
	}
	if (op->result->status == JOB_DONE) {
		seen->view = op->result->view;
	} else {
		seen->why = op->result->err;
		if (read_from_table(op, seen, site->path) < 0) {
			free(seen);
			op_fail(op);
			return;
		}
	}
	site->seen = seen;
	site_expire_ailment(site, &seen->view);
	op->after_look(op);
}

static enum sight diagnose(const struct job_result *result, const struct mount_layer *layer)
{
	if (result->status == JOB_HUNG)
		return SIGHT_HUNG;
	if (result->status != JOB_DONE || result->dead_errno == 0)
		return SIGHT_OK;
	return result->dead_errno == ENOTCONN && mount_layer_is_fuse(layer) ? SIGHT_DEAD
									    : SIGHT_BROKEN;
}

static void probed(struct op *op)
{
	static const char *const alarms[SIGHT_COUNT] = {
		[SIGHT_DEAD] = "is dead: its FUSE daemon has ended",
		[SIGHT_BROKEN] = "is dead; check its storage, then see 'nssup recover --dry-run'",
		[SIGHT_HUNG] = "does not answer; check its storage and the network",
	};
	struct site *site = op->looked_at;
	struct sighting *seen = site->seen;
	enum sight ailment = diagnose(op->result, &seen->view.stacks[seen->probed].top);

	if (site->device_removed)
		ailment = SIGHT_BROKEN;
	if (ailment != SIGHT_OK && ailment != site->ailment && !site->stands_for)
		log_warn("volume '%s': the mount at '%s' %s", volume_label(site->volume),
			 site->path, alarms[ailment]);
	site->ailment = ailment;
	site->uncovered = ailment == SIGHT_DEAD && scratch_was_taken_off(site);
	site->ailing_device = seen->view.stacks[0].top.device;
	seen->probed = ailment == SIGHT_OK ? seen->probed + 1 : MOUNT_VIEW_MAX;
	op->after_look(op);
}

bool look_at(struct op *op, struct site *site, enum look_depth depth, op_fn *again)
{
	struct sighting *seen = site->seen;

	op->looked_at = site;
	op->after_look = again;
	if (!seen) {
		op_job(op, &(struct job){ .kind = JOB_INSPECT }, site->path, "", inspected);
		return false;
	}
	if (depth == LOOK_MOUNTS || seen->probed >= seen->view.count ||
	    (depth == LOOK_PROBE_FUSE && !view_has_fuse(&seen->view)))
		return true;
	op_job(op,
	       &(struct job){ .kind = JOB_PROBE,
			      .probes_fuse =
				      mount_layer_is_fuse(&seen->view.stacks[seen->probed].top) },
	       site->path, seen->view.stacks[seen->probed].below, probed);
	return false;
}

bool look_at_targets(struct op *op, const struct site *staging, enum look_depth depth, op_fn *again)
{
	struct site *site;

	TAILQ_FOREACH(site, &op->volume->sites, entry)
		if (site_is_target_of(site, staging) && !look_at(op, site, depth, again))
			return false;
	return true;
}

void look_again(struct site *site)
{
	free(site->seen);
	site->seen = NULL;
}

void look_again_at_all(struct volume *volume)
{
	struct site *site;

	TAILQ_FOREACH(site, &volume->sites, entry)
		look_again(site);
}

struct site *first_live_target(const struct site *staging)
{
	struct site *site;

	TAILQ_FOREACH(site, &staging->volume->sites, entry)
		if (site_is_target_of(site, staging) && site_is_known(site) && !site->stands_for &&
		    site->seen && site_is_live(site, &site->seen->view))
			return site;
	return NULL;
}
