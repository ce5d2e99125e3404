#include <fcntl.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "supervisor/state/checkpoint/store_format.h"
#include "supervisor/state/checkpoint/store_private.h"

enum {
	BATCH_SIZE = 64 << 10
};

struct store_snapshot {
	const struct store *store;
	struct store_file file; /* with no descriptor, the snapshot is only measured */
	unsigned char *batch;
	size_t used, room;
};

static int flush_batch(struct store_snapshot *snapshot, struct err *e)
{
	if (snapshot->file.fd < 0)
		snapshot->file.end += snapshot->used;
	else if (store_file_write(&snapshot->file, snapshot->batch, snapshot->used) < 0)
		return store_fail(snapshot->store, "write a new", e);
	snapshot->used = 0;
	return 0;
}

int store_emit(struct store_snapshot *snapshot, const void *record, size_t size, struct err *e)
{
	size_t needed = STORE_FRAME_ROOM(size);

	if (store_check_size(size, e) < 0 ||
	    (needed > snapshot->room - snapshot->used && flush_batch(snapshot, e) < 0))
		return -1;
	if (needed > snapshot->room) {
		unsigned char *grown = realloc(snapshot->batch, needed);

		if (!grown)
			return err_nomem(e);
		snapshot->batch = grown;
		snapshot->room = needed;
	}
	snapshot->used += store_format_frame(snapshot->batch + snapshot->used, record, size);
	return 0;
}

bool store_is_salvaging(const struct store_snapshot *snapshot)
{
	return snapshot->store->salvaging;
}

static int write_snapshot(struct store *store, struct store_file *file, struct err *e)
{
	struct store_snapshot snapshot = { .store = store,
					   .file = *file,
					   .batch = malloc(BATCH_SIZE),
					   .used = STORE_HEADER_SIZE,
					   .room = BATCH_SIZE };

	if (!snapshot.batch)
		return err_nomem(e);
	store_format_header(snapshot.batch);

	int result =
		store->snapshot(store->owner, &snapshot, e) < 0 ? -1 : flush_batch(&snapshot, e);
	free(snapshot.batch);
	*file = snapshot.file;
	return result;
}

off_t store_measure(struct store *store, struct err *e)
{
	struct store_file nowhere = { .fd = -1 };

	return write_snapshot(store, &nowhere, e) < 0 ? -1 : nowhere.end;
}

static int write_and_rename(struct store *store, struct store_file *fresh, off_t head_start,
			    struct err *e)
{
	int dir_fd = store->lock.dir_fd;

	unlinkat(dir_fd, STORE_TEMP_NAME, 0);
	fresh->fd = openat(dir_fd, STORE_TEMP_NAME,
			   O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fresh->fd < 0)
		return store_fail(store, "create a new", e);
	store_file_hold(fresh, head_start);
	if (write_snapshot(store, fresh, e) < 0)
		return -1;
	if (store_file_sync(fresh) < 0)
		return store_fail(store, "sync a new", e);
	if (store_dir_rename(dir_fd, STORE_TEMP_NAME, STORE_NAME) < 0)
		return store_fail(store, "replace", e);
	return 0;
}

/* `head_start` is space to seize for the new file at once, before another writer does. */
static int rewrite(struct store *store, off_t head_start, struct err *e)
{
	struct store_file fresh = { .fd = -1 };

	if (write_and_rename(store, &fresh, head_start, e) < 0) {
		unlinkat(store->lock.dir_fd, STORE_TEMP_NAME, 0);
		fd_close(&fresh.fd);
		return -1;
	}
	/* The old file may live on, kept aside or being read; its reserve must not. */
	if (store->file.fd >= 0)
		store_file_cut(&store->file);
	fd_close(&store->file.fd);
	store->file = fresh;
	store_file_hold(&store->file, store_reserve_size(store));
	store->compact_at = 2 * fresh.end + STORE_SLACK;
	store->reclaim_at = 0;
	store->data_unsynced = store->name_unsynced = false;
	store->unsound = store_dir_sync(store->lock.dir_fd) < 0;
	return store->unsound ? store_fail(store, "sync the directory of", e) : 0;
}

int store_compact(struct store *store, struct err *e)
{
	if (!store->loaded)
		return err_set(e, ERR_INTERNAL, 0, "the checkpoint has not been loaded");
	return rewrite(store, 0, e);
}

int store_rewrite_anyhow(struct store *store, struct err *e)
{
	if (store_compact(store, e) == 0)
		return 0;
	if (e->kind != ERR_NO_SPACE || store->file.fd < 0)
		return -1;

	off_t held = store->file.allocated - store->file.end;
	if (store_file_cut(&store->file) == 0 && rewrite(store, held, e) == 0)
		return 0;
	store_file_hold(&store->file, store_reserve_size(store));
	return -1;
}
