#include "supervisor/state/checkpoint/store.h"

#include <string.h>

#include "nsutil/fd.h"
#include "nsutil/log.h"
#include "supervisor/state/checkpoint/store_format.h"
#include "supervisor/state/checkpoint/store_private.h"

struct store *store_open(const char *state_dir, store_snapshot_fn *snapshot, void *owner,
			 struct err *e)
{
	struct store *store = malloc(sizeof *store);
	char *dir = strdup(state_dir);

	if (!store || !dir) {
		free(store);
		free(dir);
		(void)err_nomem(e);
		return NULL;
	}
	*store = (struct store){ .dir = dir, .file.fd = -1, .snapshot = snapshot, .owner = owner };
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

int store_check_size(size_t size, struct err *e)
{
	if (size > STORE_MAX_RECORD)
		return err_set(e, ERR_INVALID, 0,
			       "a checkpoint record of %zu bytes is above the limit of %d", size,
			       STORE_MAX_RECORD);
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

int store_sync(struct store *store, struct err *e)
{
	if (!store->unsound && sync_file(store, e) == 0)
		return 0;
	return store_rewrite_anyhow(store, e);
}

static void compact_if_due(struct store *store)
{
	struct err e;

	if (store->unsound || store->file.end < store->compact_at)
		return;
	store->compact_at = store->file.end + store->file.end / 2;
	if (store_compact(store, &e) < 0)
		log_warn("the checkpoint was not compacted: %s", e.msg);
}

/* On a full disk: makes space by compacting, if at least half of the file is dead. */
static void reclaim(struct store *store)
{
	off_t end = store->file.end;
	struct err e;

	if (end < store->reclaim_at)
		return;
	store->reclaim_at = end + end / 8;

	off_t live = store_measure(store, &e);
	if (live < 0 || (live <= end / 2 && store_rewrite_anyhow(store, &e) < 0))
		log_warn("the checkpoint was not compacted: %s", e.msg);
}

static int make_room(struct store *store, size_t size, unsigned flags, struct err *e)
{
	struct store_file *file = &store->file;

	if (flags & STORE_TEARDOWN) {
		/* Reclaim while what is left of the reserve can still hold the new file. */
		if (store_file_hold(file, size + file->end / 2) < 0)
			reclaim(store);
		return 0;
	}
	if (store_file_hold(file, size + store_reserve_size(store)) == 0)
		return 0;
	reclaim(store);
	if (store_file_hold(file, size + store_reserve_size(store)) == 0)
		return 0;
	return store_fail(store, "record new work in", e);
}

static int append_frame(struct store *store, const void *frame, size_t size, unsigned flags,
			struct err *e)
{
	if ((store->unsound && store_rewrite_anyhow(store, e) < 0) ||
	    make_room(store, size, flags, e) < 0)
		return -1;
	if (store->unsound)
		return err_set(e, ERR_INTERNAL, 0, "cannot sync the state directory '%s'",
			       store->dir);
	if (store_file_write(&store->file, frame, size) < 0) {
		store_fail(store, "write", e);
		store->unsound = store_file_cut(&store->file) < 0;
		store_file_hold(&store->file, store_reserve_size(store));
		return -1;
	}
	store->data_unsynced = true;
	return flags & STORE_LAZY ? 0 : sync_file(store, e);
}

int store_append(struct store *store, const void *record, size_t size, unsigned flags,
		 struct err *e)
{
	if (!store->loaded)
		return err_set(e, ERR_INTERNAL, 0, "the checkpoint has not been loaded");
	if (store_check_size(size, e) < 0)
		return -1;

	AUTO_FREE unsigned char *frame = malloc(STORE_FRAME_ROOM(size));
	if (!frame)
		return err_nomem(e);
	size_t frame_size = store_format_frame(frame, record, size);

	compact_if_due(store);
	bool was_sound = !store->unsound;
	if (append_frame(store, frame, frame_size, flags, e) == 0)
		return 0;
	if (!was_sound || !store->unsound)
		return -1;
	log_warn("%s; writing the checkpoint anew", e->msg);
	return append_frame(store, frame, frame_size, flags, e);
}
