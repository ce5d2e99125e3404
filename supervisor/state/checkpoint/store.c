#include "supervisor/state/checkpoint/store.h"

#include <string.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "supervisor/state/checkpoint/store_format.h"
#include "supervisor/state/checkpoint/store_private.h"

struct store *store_open(const char *state_dir, struct err *e)
{
	struct store *store = malloc(sizeof *store);
	char *dir = strdup(state_dir);

	if (!store || !dir) {
		free(store);
		free(dir);
		(void)err_nomem(e);
		return NULL;
	}
	*store = (struct store){ .dir = dir, .file.fd = -1 };
	if (store_lock_take(&store->lock, state_dir, e) < 0) {
		store_close(store);
		return NULL;
	}
	return store;
}

void store_close(struct store *store)
{
	if (!store)
		return;
	fd_close(&store->file.fd);
	store_lock_release(&store->lock);
	free(store->dir);
	free(store);
}

const char *store_dir(const struct store *store)
{
	return store->dir;
}

int store_dir_fd(const struct store *store)
{
	return store->lock.dir_fd;
}

int store_fail(const struct store *store, const char *verb, struct err *e)
{
	bool full = errno == ENOSPC || errno == EDQUOT;

	err_fill(e, full ? ERR_NO_SPACE : ERR_INTERNAL, errno, "cannot %s '%s/" STORE_NAME "'",
		 verb, store->dir);
	return full ? err_hint(e, "free some space on that disk") : -1;
}

static int check_size(size_t size, struct err *e)
{
	if (size > STORE_MAX_RECORD)
		return err_set(e, ERR_INVALID, 0,
			       "a checkpoint record of %zu bytes is above the limit of %d", size,
			       STORE_MAX_RECORD);
	return 0;
}

struct store_record *store_record_new(const void *bytes, size_t size, unsigned flags, struct err *e)
{
	if (check_size(size, e) < 0)
		return NULL;

	struct store_record *record = err_calloc(sizeof *record + STORE_FRAME_ROOM(size), e);
	if (record) {
		record->flags = flags;
		record->size = store_format_frame(record->frame, bytes, size);
	}
	return record;
}

int store_emit(struct wire_buffer *snapshot, const void *bytes, size_t size, struct err *e)
{
	AUTO_FREE struct store_record *record = store_record_new(bytes, size, 0, e);

	if (!record)
		return -1;
	wire_append(snapshot, record->frame, record->size);
	return snapshot->failed ? err_nomem(e) : 0;
}

static bool reclaim_is_due(const struct store *store)
{
	return store->short_of_space && store->file.end >= store->reclaim_at;
}

bool store_wants_snapshot(const struct store *store)
{
	return store->prepared &&
	       (store->unsound || store->file.end >= store->compact_at || reclaim_is_due(store));
}

/* Returns 1 if the snapshot has replaced the file, 0 if that does not pay, or -1. */
static int use_snapshot(struct store *store, struct wire_span snapshot, struct err *e)
{
	off_t end = store->file.end;
	bool reclaims = reclaim_is_due(store);

	if (end >= store->compact_at)
		store->compact_at = end + end / 2;
	if (reclaims)
		store->reclaim_at = end + end / 8;
	/* On a full disk, the reserve is spent on compaction if half of the file is dead. */
	if (store->unsound || (reclaims && (off_t)snapshot.size <= end / 2))
		return store_rewrite_anyhow(store, snapshot, e) < 0 ? -1 : 1;
	if (reclaims)
		return 0;
	return store_rewrite(store, snapshot, e) < 0 ? -1 : 1;
}

static int hold_reserve(struct store *store, size_t more, struct err *e)
{
	if (store_file_hold(&store->file, more + store_reserve_size(store)) == 0)
		return 0;
	store->short_of_space = true;
	return store_fail(store, "record new work in", e);
}

static int append(struct store *store, const struct store_record *record, struct err *e)
{
	if (!(record->flags & STORE_TEARDOWN) && hold_reserve(store, record->size, e) < 0)
		return -1;
	if (store_file_write(&store->file, record->frame, record->size) < 0) {
		store_fail(store, "write", e);
		store->unsound = store_file_cut(&store->file) < 0;
		store_file_hold(&store->file, store_reserve_size(store));
		return -1;
	}
	store->data_unsynced = true;
	return 0;
}

/* A failed sync may drop pages and still mark them clean, so it cannot simply be repeated. */
static int sync_file(struct store *store, struct err *e)
{
	if ((store->data_unsynced && store_file_sync(&store->file) < 0) ||
	    (store->name_unsynced && store_dir_sync(store->lock.dir_fd) < 0)) {
		store->unsound = true;
		return store_fail(store, "sync", e);
	}
	store->data_unsynced = store->name_unsynced = false;
	return 0;
}

static void fail_all(struct store_batch *batch)
{
	struct store_record *record;

	STAILQ_FOREACH(record, &batch->records, entry)
	record->outcome = RECORD_FAILED;
	batch->failed = true;
}

static void append_all(struct store *store, struct store_batch *batch)
{
	struct store_record *record;
	bool sync = batch->sync;

	STAILQ_FOREACH(record, &batch->records, entry)
	{
		if (record->outcome != RECORD_QUEUED || store->unsound)
			continue;

		bool written = append(store, record, &batch->err) == 0;
		record->outcome = written ? RECORD_WRITTEN : RECORD_FAILED;
		batch->failed = batch->failed || !written;
		sync = sync || (written && !(record->flags & STORE_LAZY));
	}
	if (store->unsound && !batch->failed)
		err_fill(&batch->err, ERR_INTERNAL, 0,
			 "'%s/" STORE_NAME "' has yet to be written anew", store->dir);
	if (store->unsound || (sync && sync_file(store, &batch->err) < 0))
		fail_all(batch);
}

/* The snapshot holds new work too, which must still not begin unless the reserve is whole. */
static void settle_by_snapshot(struct store *store, struct store_batch *batch)
{
	struct store_record *record;

	batch->rewritten = true;
	batch->failed = hold_reserve(store, 0, &batch->err) < 0;
	STAILQ_FOREACH(record, &batch->records, entry)
	record->outcome =
		batch->failed && !(record->flags & STORE_TEARDOWN) ? RECORD_FAILED : RECORD_WRITTEN;
}

void store_commit(struct store *store, struct store_batch *batch)
{
	struct err *e = &batch->err;

	store->unsound = store->unsound || batch->must_rewrite;
	if (!store->prepared && store_prepare(store, e) < 0) {
		fail_all(batch);
		return;
	}

	int replaced = batch->has_snapshot
			       ? use_snapshot(store, wire_buffer_span(&batch->snapshot), e)
			       : 0;
	store->short_of_space = false;
	if (replaced > 0) {
		settle_by_snapshot(store, batch);
		return;
	}
	batch->failed = replaced < 0;
	append_all(store, batch);
	if (batch->failed)
		return;
	/* An empty write changes nothing, but it too waits for a frozen filesystem. */
	if (batch->check && write(store->file.fd, "", 0) < 0)
		batch->failed = store_fail(store, "write", e) < 0;
	else if (batch->check || !STAILQ_EMPTY(&batch->records))
		batch->failed = hold_reserve(store, 0, e) < 0;
}
