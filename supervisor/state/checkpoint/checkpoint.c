#include "supervisor/state/checkpoint/checkpoint.h"

#include "nsutil/log.h"
#include "supervisor/state/checkpoint/records.h"

/* A volume with no more paths than this is always written whole. */
enum {
	FEW_PATHS = 8
};

static int emit(struct wire_buffer *snapshot, struct wire_buffer *record, struct err *e)
{
	int result =
		record->failed ? err_nomem(e) : store_emit(snapshot, record->data, record->size, e);

	record->size = 0;
	return result;
}

static int write_snapshot(void *owner, struct wire_buffer *snapshot, struct err *e)
{
	struct volume_table *volumes = owner;
	AUTO_WIRE struct wire_buffer record = { 0 };
	const struct made_dir *dir;
	const struct owned_mount *owned_mount;
	struct volume *volume;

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
		/* Later changes must be right whether or not this snapshot replaces the file. */
		if (volume->saved_paths > FEW_PATHS && record_mark_unsaved_paths(volume) < 0)
			return err_nomem(e);
		if (!volume_is_known(volume))
			continue;
		volume->recorded = true;
		record_encode_volume(&record, volume);
		if (emit(snapshot, &record, e) < 0)
			return -1;
	}
	return 0;
}

static void take_report(struct volume_table *volumes, const char *state_dir,
			const struct store_report *report)
{
	volumes->damaged = report->damaged;
	volumes->has_all_owned_mounts = volumes->has_all_owned_mounts && !report->damaged;
	volumes->unsearched = report->damaged || !*volumes->driver;
	if (report->damaged)
		log_warn(
			"the checkpoint in '%s' is damaged: %zu bytes are lost and %zu records are "
			"salvaged%s%s; the rest is taken from the kernel and from later calls",
			state_dir, report->damaged_bytes, report->records,
			*report->kept_as ? "; the file is kept as " : "", report->kept_as);
}

int checkpoint_read(struct volume_table *volumes, const char *state_dir, struct err *e)
{
	struct store_report report;

	if (store_read(state_dir, record_apply, volumes, &report, e) < 0)
		return -1;
	take_report(volumes, state_dir, &report);
	return 0;
}

int checkpoint_open(struct volume_table *volumes, const char *state_dir, struct event_base *base,
		    int64_t patience_ms, struct err *e)
{
	struct store *store = store_open(state_dir, e);
	struct store_report report;

	if (!store || store_load(store, record_apply, volumes, &report, e) < 0) {
		store_close(store);
		return -1;
	}
	take_report(volumes, state_dir, &report);
	if (!report.damaged && report.torn_bytes > 0)
		log_info("dropped the checkpoint's torn tail, %zu bytes of an unfinished write",
			 report.torn_bytes);
	volumes->writer = writer_new(
		&(struct writer_parts){ base, store, write_snapshot, volumes, patience_ms }, e);
	return volumes->writer ? 0 : -1;
}

void checkpoint_finish(struct volume_table *volumes)
{
	if (writer_flush(volumes->writer, 0) && volumes->has_change_records) {
		writer_rewrite(volumes->writer);
		writer_flush(volumes->writer, 0);
	}
}

const char *checkpoint_problem(const struct volume_table *volumes)
{
	if (!volumes->writer)
		return NULL;

	const struct err *problem = writer_problem(volumes->writer);
	if (!problem)
		writer_check(volumes->writer);
	return problem ? problem->msg : NULL;
}

static int append(struct volume_table *volumes, const struct wire_buffer *record, unsigned flags,
		  struct err *e)
{
	if (record->failed)
		return err_nomem(e);
	return writer_append(volumes->writer, record->data, record->size, flags, e);
}

int checkpoint_save_node(struct volume_table *volumes, unsigned flags, struct err *e)
{
	AUTO_WIRE struct wire_buffer record = { 0 };

	record_encode_node(&record, volumes);
	return append(volumes, &record, flags, e);
}

/* Whether the file has the volume as it was last saved, and it is worth saving only its changes. */
static bool may_save_changes(const struct volume_table *volumes, const struct volume *volume)
{
	const struct volume_path *vpath;
	size_t saved = 0;

	if (!volume->id || volume->saved_paths <= FEW_PATHS ||
	    volume->saved_generation != writer_generation(volumes->writer))
		return false;
	/* A change could not name a path that has been freed. */
	TAILQ_FOREACH(vpath, &volume->paths, entry)
		saved += vpath->saved_hash != 0;
	return saved == volume->saved_paths && volume_is_known(volume);
}

static int append_volume(struct volume_table *volumes, struct volume *volume,
			 const struct volume_path *only, unsigned flags, struct err *e)
{
	AUTO_WIRE struct wire_buffer record = { 0 };
	AUTO_WIRE struct wire_buffer notice = { 0 };
	bool only_changes = may_save_changes(volumes, volume);

	volume->saved_generation = writer_generation(volumes->writer);
	record_encode_save(&record, volume, only_changes, only);
	if (only_changes) {
		volumes->has_change_records = true;
		record_encode_change_notice(&notice, volume);
		if (append(volumes, &notice, STORE_TEARDOWN | STORE_LAZY, e) < 0)
			return -1;
	}
	return append(volumes, &record, flags, e);
}

static int save(struct volume_table *volumes, struct volume *volume, const struct volume_path *only,
		unsigned flags, struct err *e)
{
	bool known = volume_is_known(volume);

	if (!known && !volume->recorded) {
		volume->unsaved = false;
		return 0;
	}
	volume->unsaved =
		append_volume(volumes, volume, volume->unsaved ? NULL : only, flags, e) < 0;
	volume->recorded = known || volume->unsaved;
	if (volume->unsaved)
		volume->saved_paths = 0;
	return volume->unsaved ? -1 : 0;
}

int checkpoint_save_volume(struct volume_table *volumes, struct volume *volume, unsigned flags,
			   struct err *e)
{
	return save(volumes, volume, NULL, flags, e);
}

int checkpoint_save_path(struct volume_table *volumes, struct volume_path *vpath, unsigned flags,
			 struct err *e)
{
	return save(volumes, vpath->volume, vpath, flags, e);
}

static void note(struct volume_table *volumes, struct volume *volume,
		 const struct volume_path *only, unsigned flags)
{
	struct err e;

	if (save(volumes, volume, only, flags | STORE_OPTIONAL, &e) < 0)
		log_warn("going on without recording volume '%s': %s", volume_label(volume), e.msg);
}

void checkpoint_note_volume(struct volume_table *volumes, struct volume *volume, unsigned flags)
{
	note(volumes, volume, NULL, flags);
}

void checkpoint_note_path(struct volume_table *volumes, struct volume_path *vpath, unsigned flags)
{
	note(volumes, vpath->volume, vpath, flags);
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
