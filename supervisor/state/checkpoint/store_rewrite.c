#include <fcntl.h>
#include <unistd.h>

#include "nsutil/fd.h"
#include "supervisor/state/checkpoint/store_format.h"
#include "supervisor/state/checkpoint/store_private.h"

static int write_and_rename(struct store *store, struct store_file *fresh,
			    struct wire_span snapshot, off_t head_start, struct err *e)
{
	int dir_fd = store->lock.dir_fd;
	unsigned char header[STORE_HEADER_SIZE];

	unlinkat(dir_fd, STORE_TEMP_NAME, 0);
	fresh->fd = openat(dir_fd, STORE_TEMP_NAME,
			   O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fresh->fd < 0)
		return store_fail(store, "create a new", e);
	store_file_hold(fresh, head_start);
	store_format_header(header);
	if (store_file_write(fresh, header, sizeof header) < 0 ||
	    store_file_write(fresh, snapshot.data, snapshot.size) < 0)
		return store_fail(store, "write a new", e);
	if (store_file_sync(fresh) < 0)
		return store_fail(store, "sync a new", e);
	if (store_dir_rename(dir_fd, STORE_TEMP_NAME, STORE_NAME) < 0)
		return store_fail(store, "replace", e);
	return 0;
}

/* `head_start` is space to seize for the new file at once, before another writer does. */
static int rewrite(struct store *store, struct wire_span snapshot, off_t head_start, struct err *e)
{
	struct store_file fresh = { .fd = -1 };

	if (write_and_rename(store, &fresh, snapshot, head_start, e) < 0) {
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

int store_rewrite(struct store *store, struct wire_span snapshot, struct err *e)
{
	return rewrite(store, snapshot, 0, e);
}

int store_rewrite_anyhow(struct store *store, struct wire_span snapshot, struct err *e)
{
	if (store_rewrite(store, snapshot, e) == 0)
		return 0;
	if (e->kind != ERR_NO_SPACE || store->file.fd < 0)
		return -1;

	off_t held = store->file.allocated - store->file.end;
	if (store_file_cut(&store->file) == 0 && rewrite(store, snapshot, held, e) == 0)
		return 0;
	store_file_hold(&store->file, store_reserve_size(store));
	return -1;
}
