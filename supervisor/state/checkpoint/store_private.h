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
	struct store_report found; /* by the load */
	bool prepared;             /* for writing, by store_prepare() */
	bool short_of_space;       /* in the last commit */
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

/* Opens the file for writing, and does what the load found necessary, short of a rewrite. */
int store_prepare(struct store *store, struct err *e);

/* Replaces the file with a snapshot. */
int store_rewrite(struct store *store, struct wire_span snapshot, struct err *e);
/* The same, but on a full disk it spends the reserve on the new file. */
int store_rewrite_anyhow(struct store *store, struct wire_span snapshot, struct err *e);
