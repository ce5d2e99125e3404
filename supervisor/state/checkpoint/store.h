/* store.h: the state directory's lock, and the file `checkpoint`: a log of opaque records.
 *
 * The owner keeps the live records in memory, and a later record supersedes an earlier one in a
 * way that only the owner knows. The store compacts and repairs the file by asking the owner for
 * a snapshot. docs/internals/checkpoint.md has the format. Calls block on the state
 * directory's disk. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "nsutil/err.h"

#define STORE_NAME "checkpoint"

enum {
	STORE_MAX_RECORD = 16 << 20,
	STORE_BAD_RECORD = 1
};

struct store;
struct store_snapshot;

/* Takes one record, oldest first; the bytes are borrowed. Returns 0, or STORE_BAD_RECORD to have
 * it counted as damage, or -1 to stop the load with the file untouched. */
typedef int store_record_fn(void *owner, const void *record, size_t size, struct err *e);

/* Calls store_emit() for every live record, and nothing that writes. It runs inside
 * store_load(), after the last record, and inside store_append() and store_compact(). The record
 * being appended is written after the snapshot, which may therefore show it or its forerunner. */
typedef int store_snapshot_fn(void *owner, struct store_snapshot *snapshot, struct err *e);
int store_emit(struct store_snapshot *snapshot, const void *record, size_t size, struct err *e);
/* Whether it is store_load() that asks, to replace a damaged file. */
bool store_is_salvaging(const struct store_snapshot *snapshot);

struct store_report {
	bool found;           /* there was a checkpoint */
	size_t records;       /* that the owner took */
	size_t torn_bytes;    /* an unfinished last write, dropped: nothing durable was lost */
	size_t damaged_bytes; /* skipped elsewhere */
	bool damaged;         /* records may be missing, so the kernel must be asked */
	char kept_as[48];     /* the damaged file's new name in the state directory, or "" */
};

/* Creates the directory (0700) if need be, and locks it. If it is locked already: ERR_CONFLICT,
 * naming the holder. The lock ends with store_close() or the process; children do not get it. */
struct store *store_open(const char *state_dir, store_snapshot_fn *snapshot, void *owner,
			 struct err *e);
/* Writes nothing. Takes NULL. */
void store_close(struct store *store);

/* The state directory, borrowed. Never open `lock` in it: closing that would drop the lock. */
int store_dir_fd(const struct store *store);

/* 1 if any process holds the lock, this one included; 0 if none does; or -1. Creates nothing. */
int store_is_locked(const char *state_dir, struct err *e);

/* Call once, before appending. Passes on every intact record, then drops a torn tail, or keeps a
 * damaged file aside and writes a new one, or creates the first. A full disk does not fail it. A
 * newer format is ERR_STATE, and is left untouched. The caller logs what *report says. */
int store_load(struct store *store, store_record_fn *take, struct store_report *report,
	       struct err *e);

/* The same records and report with no lock and no change, safe beside a live writer (whose
 * current write may show as torn). A missing directory or file is an empty checkpoint. */
int store_read(const char *state_dir, store_record_fn *take, void *owner,
	       struct store_report *report, struct err *e);

enum store_flags {
	STORE_NEW_WORK = 0,      /* refused with ERR_NO_SPACE unless the reserve stays whole */
	STORE_TEARDOWN = 1 << 0, /* may use the reserve; ERR_NO_SPACE once that is spent */
	STORE_LAZY = 1 << 1      /* survives kill -9 at once, and a power cut after the next sync */
};

/* Appends a record; without STORE_LAZY it and all before it are durable on return. The cost,
 * compaction included, is amortised constant. After a failure a later load may or may not see the
 * record, and the store stays usable: no append that succeeds afterwards is lost. */
int store_append(struct store *store, const void *record, size_t size, unsigned flags,
		 struct err *e);

/* Makes lazy records durable. Costs nothing if there are none. */
int store_sync(struct store *store, struct err *e);

/* Replaces the file with a snapshot now. store_append() does so by itself when it pays. */
int store_compact(struct store *store, struct err *e);
