#include "supervisor/recovery/forget.h"

#include "nsutil/log.h"
#include "supervisor/checkpoint/checkpoint.h"
#include "supervisor/volume/walk.h"

static void leave_orphan(struct ledger *ledger, const struct site *site)
{
	struct made_dir *dir = ledger_dir(ledger, site->path);
	struct err e;

	if (!dir && site->level == LEVEL_PUBLISH && !site->traits.block)
		dir = made_dir_new(ledger, site->path);
	if (dir) {
		dir->orphaned = true;
		checkpoint_save_dir(ledger, dir, false, STORE_TEARDOWN | STORE_LAZY, &e);
	}
}

void forget_volume(struct op *op)
{
	struct ledger *ledger = &op->node->ledger;
	struct site *site;

	/* Nobody else knows of a scratch target, and the one that it healed has its own bind. */
	TAILQ_FOREACH(site, &op->volume->sites, entry)
		if (site->stands_for && site->mount_count > 0) {
			site_forget_mounts(site);
			op_job(op, &(struct job){ .kind = JOB_DETACH_ALL }, site->path, "",
			       forget_volume);
			return;
		}
	walk_interrupt(op->volume);
	while ((site = TAILQ_FIRST(&op->volume->sites))) {
		leave_orphan(ledger, site);
		site_free(ledger, site);
	}
	volume_unmanage(op->volume);
	log_info("volume '%s': forgotten", volume_label(op->volume));
	op->failed = checkpoint_save_volume(ledger, op->volume, STORE_TEARDOWN, &op->err) < 0;
	op->arrived(op);
}
