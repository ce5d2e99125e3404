#include "supervisor/checkpoint/checkpoint.h"

#include "nsutil/log.h"
#include "supervisor/checkpoint/records.h"

static int emit(struct store_snapshot *snapshot, struct wire_buffer *record, struct err *e)
{
	int result =
		record->failed ? err_nomem(e) : store_emit(snapshot, record->data, record->size, e);

	record->size = 0;
	return result;
}

static int write_snapshot(void *owner, struct store_snapshot *snapshot, struct err *e)
{
	struct ledger *ledger = owner;
	AUTO_WIRE struct wire_buffer record = { 0 };
	const struct made_dir *dir;
	const struct deed *deed;
	struct volume *volume;

	/* The new file will not show that deeds may have been lost. */
	if (store_is_salvaging(snapshot))
		ledger->has_all_deeds = false;
	record_encode_node(&record, ledger);
	if (emit(snapshot, &record, e) < 0)
		return -1;
	LIST_FOREACH(dir, &ledger->dirs, entry) {
		record_encode_dir(&record, dir, false);
		if (emit(snapshot, &record, e) < 0)
			return -1;
	}
	LIST_FOREACH(deed, &ledger->deeds, entry) {
		record_encode_deed(&record, deed, false);
		if (emit(snapshot, &record, e) < 0)
			return -1;
	}
	TAILQ_FOREACH(volume, &ledger->volumes, entry) {
		if (!volume_is_known(volume))
			continue;
		volume->recorded = true;
		record_encode_volume(&record, volume);
		if (emit(snapshot, &record, e) < 0)
			return -1;
	}
	return 0;
}

int checkpoint_lock(struct ledger *ledger, const char *state_dir, struct err *e)
{
	ledger->store = store_open(state_dir, write_snapshot, ledger, e);
	return ledger->store ? 0 : -1;
}

int checkpoint_load(struct ledger *ledger, const char *state_dir, struct err *e)
{
	struct store_report report = { 0 };

	if ((ledger->store ? store_load(ledger->store, record_apply, &report, e)
			   : store_read(state_dir, record_apply, ledger, &report, e)) < 0)
		return -1;
	ledger->damaged = report.damaged;
	ledger->has_all_deeds = ledger->has_all_deeds && !report.damaged;
	ledger->unsearched = report.damaged || !*ledger->driver;
	if (report.damaged)
		log_warn(
			"the checkpoint in '%s' is damaged: %zu bytes are lost and %zu records are "
			"salvaged%s%s; the rest is taken from the kernel and from later calls",
			state_dir, report.damaged_bytes, report.records,
			*report.kept_as ? "; the file is kept as " : "", report.kept_as);
	else if (report.torn_bytes > 0 && ledger->store)
		log_info("dropped the checkpoint's torn tail, %zu bytes of an unfinished write",
			 report.torn_bytes);
	return 0;
}

static int append(struct ledger *ledger, const struct wire_buffer *record, unsigned flags,
		  struct err *e)
{
	if (record->failed)
		return err_nomem(e);
	return store_append(ledger->store, record->data, record->size, flags, e);
}

int checkpoint_save_node(struct ledger *ledger, unsigned flags, struct err *e)
{
	AUTO_WIRE struct wire_buffer record = { 0 };

	record_encode_node(&record, ledger);
	return append(ledger, &record, flags, e);
}

int checkpoint_save_volume(struct ledger *ledger, struct volume *volume, unsigned flags,
			   struct err *e)
{
	AUTO_WIRE struct wire_buffer record = { 0 };
	bool known = volume_is_known(volume);

	if (!known && !volume->recorded) {
		volume->unsaved = false;
		return 0;
	}
	record_encode_volume(&record, volume);
	volume->unsaved = append(ledger, &record, flags, e) < 0;
	volume->recorded = known || volume->unsaved;
	return volume->unsaved ? -1 : 0;
}

void checkpoint_note_volume(struct ledger *ledger, struct volume *volume, unsigned flags)
{
	struct err e;

	if (checkpoint_save_volume(ledger, volume, flags, &e) < 0)
		log_warn("going on without recording volume '%s': %s", volume_label(volume), e.msg);
}

int checkpoint_save_dir(struct ledger *ledger, const struct made_dir *dir, bool removed,
			unsigned flags, struct err *e)
{
	AUTO_WIRE struct wire_buffer record = { 0 };

	record_encode_dir(&record, dir, removed);
	return append(ledger, &record, flags, e);
}

int checkpoint_save_deed(struct ledger *ledger, const struct deed *deed, bool gone, unsigned flags,
			 struct err *e)
{
	AUTO_WIRE struct wire_buffer record = { 0 };

	record_encode_deed(&record, deed, gone);
	return append(ledger, &record, flags, e);
}
