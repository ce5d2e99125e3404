/* secret_store.h: the files of --secret-store, which outlast nssup but not a reboot.
 *
 * Each state directory has a directory of its own in the store, named for its device and inode,
 * since in containers every driver's has the same path. The store is a tmpfs, so nothing here
 * waits for a disk. */
#pragma once

#include "nsutil/err.h"
#include "proto/wire.h"

enum {
	STORED_SECRET_NAME_SIZE = 33
};

struct secret_store;

/* One file. It is removed with its owner, unless the store has been closed. */
struct stored_secret {
	struct secret_store *store; /* NULL if there is no file */
	char name[STORED_SECRET_NAME_SIZE];
};

/* Anything but a tmpfs is ERR_INVALID, and another user's directory is ERR_CONFLICT. With
 * `only_read` nothing is created or changed. */
struct secret_store *secret_store_open(const char *dir, const char *state_dir, bool only_read,
				       struct err *e);
/* Leaves the files as they are from now on. Both take NULL. */
void secret_store_close(struct secret_store *store);
void secret_store_free(struct secret_store *store);

/* Both take file->name. Reading leaves `out` empty if there is no such file. A failed write
 * removes the earlier content. */
int secret_store_read(struct secret_store *store, struct stored_secret *file,
		      struct wire_buffer *out, struct err *e);
int secret_store_write(struct secret_store *store, struct stored_secret *file,
		       struct wire_span content, struct err *e);
/* Removes the files that have not been read since the store was opened. */
void secret_store_remove_unread(struct secret_store *store);

void stored_secret_remove(struct stored_secret *file);
