/* store_private.h: what store.c (appending), store_load.c and store_rewrite.c share. */
#pragma once

#include "supervisor/state/checkpoint/store.h"
#include "supervisor/state/checkpoint/store_file.h"
#include "supervisor/state/checkpoint/store_lock.h"

#define STORE_TEMP_NAME "checkpoint.new"

enum {
	/* How far the file may outgrow twice its last snapshot. */
	STORE_SLACK = 64 << 10
};

struct store {
	char *dir;
	struct store_lock lock;
	struct store_file file;
	store_snapshot_fn *snapshot;
	void *owner;
	bool loaded, salvaging;
	bool unsound; /* missing, damaged or in doubt: to be rewritten before any append */
	bool data_unsynced, name_unsynced;
	off_t compact_at, reclaim_at; /* the sizes at which each is next worth trying */
};

/* A teardown takes a few records for each one that is live. */
static inline off_t store_reserve_size(const struct store *store)
{
	return STORE_SLACK + 4 * store->file.end;
}

/* Fails with errno, as ERR_NO_SPACE if that says so: "cannot VERB 'DIR/checkpoint'". */
int store_fail(const struct store *store, const char *verb, struct err *e);

/* Fails for a record above STORE_MAX_RECORD. */
int store_check_size(size_t size, struct err *e);

/* store_compact(), but on a full disk it spends the reserve on the new file. */
int store_rewrite_anyhow(struct store *store, struct err *e);

/* The size that a rewrite would leave, or -1. */
off_t store_measure(struct store *store, struct err *e);
