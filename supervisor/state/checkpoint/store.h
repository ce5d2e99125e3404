/* store.h: the state directory's lock, and the file `checkpoint`: a log of opaque records.
 *
 * The owner keeps the live records in memory, and a later record supersedes an earlier one in a
 * way that only the owner knows. The store compacts and repairs the file with a snapshot from the
 * owner. docs/internals/checkpoint.md has the format.
 *
 * Only store_commit() writes, and it can block for ever: writer.h runs it on a thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

#include "nsutil/err.h"
#include "proto/wire.h"

#define STORE_NAME "checkpoint"

enum {
	STORE_MAX_RECORD = 16 << 20,
	STORE_BAD_RECORD = 1
};

struct store;

/* Takes one record, oldest first; the bytes are borrowed. Returns 0, or STORE_BAD_RECORD to have
 * it counted as damage, or -1 to stop the load with the file untouched. */
typedef int store_record_fn(void *owner, const void *record, size_t size, struct err *e);

struct store_report {
	bool found;           /* there was a checkpoint */
	size_t records;       /* that the owner took */
	size_t torn_bytes;    /* an unfinished last write, dropped: nothing durable was lost */
	size_t damaged_bytes; /* skipped elsewhere */
	bool damaged;         /* records may be missing, so the kernel must be asked */
	char kept_as[48];     /* the damaged file's next name in the state directory, or "" */
};

/* Creates the directory (0700) if need be, and locks it. If it is locked already: ERR_CONFLICT,
 * naming the holder. The lock ends with store_close() or the process; children do not get it. A
 * directory that has been locked before may be read-only or frozen. */
struct store *store_open(const char *state_dir, struct err *e);
/* Writes nothing. Takes NULL. */
void store_close(struct store *store);

const char *store_dir(const struct store *store);
/* The state directory, borrowed. Never open `lock` in it: closing that would drop the lock. */
int store_dir_fd(const struct store *store);

/* 1 if any process holds the lock, this one included; 0 if none does; or -1. Creates nothing. */
int store_is_locked(const char *state_dir, struct err *e);

/* Call once, before any commit. Passes on every intact record. The first commit then drops a torn
 * tail, or keeps a damaged file aside and writes a new one, or creates the first. A newer format is
 * ERR_STATE. The caller logs what *report says. */
int store_load(struct store *store, store_record_fn *take, void *owner, struct store_report *report,
	       struct err *e);

/* The same records and report with no lock, safe beside a live writer (whose
 * current write may show as torn). A missing directory or file is an empty checkpoint. */
int store_read(const char *state_dir, store_record_fn *take, void *owner,
	       struct store_report *report, struct err *e);

enum store_flags {
	STORE_NEW_WORK = 0,      /* refused unless the reserve stays whole */
	STORE_TEARDOWN = 1 << 0, /* may use the reserve */
	STORE_LAZY = 1 << 1,     /* survives kill -9 once written, and a power cut after a sync */
	STORE_OPTIONAL = 1 << 2  /* for writer.h: nothing fails without it, as with teardown */
};

struct store_record {
	STAILQ_ENTRY(store_record) entry;
	unsigned flags;
	enum {
		RECORD_QUEUED,
		RECORD_WRITTEN,
		RECORD_FAILED /* a later load may or may not see it */
	} outcome;
	void *waiter; /* not the store's */
	size_t size;
	unsigned char frame[];
};

STAILQ_HEAD(store_records, store_record);

/* The caller frees it. */
struct store_record *store_record_new(const void *bytes, size_t size, unsigned flags,
				      struct err *e);

/* Adds a record to a snapshot, which starts as an empty buffer. */
int store_emit(struct wire_buffer *snapshot, const void *bytes, size_t size, struct err *e);

struct store_batch {
	struct store_records records;
	bool has_snapshot;
	struct wire_buffer snapshot; /* all that is live, with the effect of `records` */
	bool must_rewrite;           /* nothing more may be appended to the present file */
	bool sync;                   /* lazy records too, and earlier ones */
	bool check;                  /* find out whether the disk takes writes */

	/* The outcome, beside that of each record. */
	bool rewritten;
	bool failed; /* something is wrong with the disk, even if every record is written */
	struct err err;
};

/* Whether the next batch should bring a snapshot: to repair the file, or because compaction pays.
 * The cost of a record, compaction included, is then amortised constant. */
bool store_wants_snapshot(const struct store *store);

/* Appends the records that are queued, with one sync for all, or writes the snapshot in their
 * place. The store stays usable after a failure: no record that is written afterwards is lost.
 * It neither allocates nor logs, so another thread may fork meanwhile. */
void store_commit(struct store *store, struct store_batch *batch);
