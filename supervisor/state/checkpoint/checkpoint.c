#include "supervisor/state/checkpoint/checkpoint.h"

#include "nsutil/log.h"
#include "supervisor/state/checkpoint/records.h"

static int emit(struct store_snapshot *snapshot, struct wire_buffer *record, struct err *e)
{
	int result =
		record->failed ? err_nomem(e) : store_emit(snapshot, record->data, record->size, e);

	record->size = 0;
	return result;
}

static int write_snapshot(void *owner, struct store_snapshot *snapshot, struct err *e)
{
	struct volume_table *volumes = owner;
	AUTO_WIRE struct wire_buffer record = { 0 };
	const struct made_dir *dir;
	const struct owned_mount *owned_mount;
	struct volume *volume;

	/* The new file will not show that owned mounts may have been lost. */
	if (store_is_salvaging(snapshot))
		volumes->has_all_owned_mounts = false;
	record_encode_node(&record, volumes);
	if (emit(snapshot, &record, e) < 0)
		return -1;
	LIST_FOREACH(dir, &volumes->dirs, entry) {
		record_encode_dir(&record, dir, false);
		if (emit(snapshot, &record, e) < 0)
			return -1;
	}
	LIST_FOREACH(owned_mount, &volumes->owned_mounts, entry) {
		record_encode_owned_mount(&record, owned_mount, false);
		if (emit(snapshot, &record, e) < 0)
			return -1;
	}
	TAILQ_FOREACH(volume, &volumes->list, entry) {
		if (!volume_is_known(volume))
			continue;
		volume->recorded = true;
		record_encode_volume(&record, volume);
		if (emit(snapshot, &record, e) < 0)
			return -1;
	}
	return 0;
}

int checkpoint_lock(struct volume_table *volumes, const char *state_dir, struct err *e)
{
	volumes->store = store_open(state_dir, write_snapshot, volumes, e);
	return volumes->store ? 0 : -1;
}

int checkpoint_load(struct volume_table *volumes, const char *state_dir, struct err *e)
{
	struct store_report report = { 0 };

	if ((volumes->store ? store_load(volumes->store, record_apply, &report, e)
			    : store_read(state_dir, record_apply, volumes, &report, e)) < 0)
		return -1;
	volumes->damaged = report.damaged;
	volumes->has_all_owned_mounts = volumes->has_all_owned_mounts && !report.damaged;
	volumes->unsearched = report.damaged || !*volumes->driver;
	if (report.damaged)
		log_warn(
			"the checkpoint in '%s' is damaged: %zu bytes are lost and %zu records are "
			"salvaged%s%s; the rest is taken from the kernel and from later calls",
			state_dir, report.damaged_bytes, report.records,
			*report.kept_as ? "; the file is kept as " : "", report.kept_as);
	else if (report.torn_bytes > 0 && volumes->store)
		log_info("dropped the checkpoint's torn tail, %zu bytes of an unfinished write",
			 report.torn_bytes);
	return 0;
}

static int append(struct volume_table *volumes, const struct wire_buffer *record, unsigned flags,
		  struct err *e)
{
	if (record->failed)
		return err_nomem(e);
	return store_append(volumes->store, record->data, record->size, flags, e);
}

int checkpoint_save_node(struct volume_table *volumes, unsigned flags, struct err *e)
{
	AUTO_WIRE struct wire_buffer record = { 0 };

	record_encode_node(&record, volumes);
	return append(volumes, &record, flags, e);
}

int checkpoint_save_volume(struct volume_table *volumes, struct volume *volume, unsigned flags,
			   struct err *e)
{
	AUTO_WIRE struct wire_buffer record = { 0 };
	bool known = volume_is_known(volume);

	if (!known && !volume->recorded) {
		volume->unsaved = false;
		return 0;
	}
	record_encode_volume(&record, volume);
	volume->unsaved = append(volumes, &record, flags, e) < 0;
	volume->recorded = known || volume->unsaved;
	return volume->unsaved ? -1 : 0;
}

void checkpoint_note_volume(struct volume_table *volumes, struct volume *volume, unsigned flags)
{
	struct err e;

	if (checkpoint_save_volume(volumes, volume, flags, &e) < 0)
		log_warn("going on without recording volume '%s': %s", volume_label(volume), e.msg);
}

int checkpoint_save_dir(struct volume_table *volumes, const struct made_dir *dir, bool removed,
			unsigned flags, struct err *e)
{
	AUTO_WIRE struct wire_buffer record = { 0 };

	record_encode_dir(&record, dir, removed);
	return append(volumes, &record, flags, e);
}

int checkpoint_save_owned_mount(struct volume_table *volumes, const struct owned_mount *owned_mount,
				bool gone, unsigned flags, struct err *e)
{
	AUTO_WIRE struct wire_buffer record = { 0 };

	record_encode_owned_mount(&record, owned_mount, gone);
	return append(volumes, &record, flags, e);
}
