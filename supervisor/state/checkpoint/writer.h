/* writer.h: writes the checkpoint on a thread, so that the event loop never waits for its disk.
 *
 * Records queue up while the thread is busy, and are then written together with one sync. A record
 * that fails is dropped. The writer keeps trying the disk, and once that works it makes up for what
 * it has dropped with a snapshot. A disk that has not answered for `patience_ms` is stuck: until it
 * does, every record fails at once and none is kept.
 *
 * All of this is called from the event loop's thread. */
#pragma once

#include <event2/event.h>
#include <stdint.h>

#include "supervisor/state/checkpoint/store.h"

struct writer;

/* Calls store_emit() for every live record. */
typedef int writer_snapshot_fn(void *owner, struct wire_buffer *snapshot, struct err *e);

struct writer_parts {
	struct event_base *base;
	struct store *store; /* loaded; taken over, even on failure */
	writer_snapshot_fn *snapshot;
	void *owner;
	int64_t patience_ms;
};

/* Repairs the file if it needs that, as writer_flush() would. A bad disk does not fail it. */
struct writer *writer_new(const struct writer_parts *parts, struct err *e);
/* Writes nothing. A thread that is stuck is left behind, and keeps the lock. Takes NULL. */
void writer_free(struct writer *writer);

/* The state directory, as store_dir_fd() has it. */
int writer_dir_fd(const struct writer *writer);

/* Queues a record, with the flags of store.h. It fails, with ERR_PENDING, if it is required and the
 * disk is stuck. A record is required unless it has STORE_TEARDOWN or STORE_OPTIONAL. */
int writer_append(struct writer *writer, const void *bytes, size_t size, unsigned flags,
		  struct err *e);

/* Learns what becomes of some records. Its owner clears the outcome. */
struct writer_wait {
	void (*settled)(void *arg); /* when `pending` has come down to 0; it may append nothing */
	void *arg;
	unsigned pending;

	bool lost;       /* one has failed... */
	bool lost_eager; /* ...that was not lazy... */
	bool refused;    /* ...or that was required */
};

/* The records that are appended from now on belong to `wait`, which may be NULL. */
void writer_collect(struct writer *writer, struct writer_wait *wait);
/* Before a wait that may have records pending is freed. */
void writer_abandon(struct writer *writer, struct writer_wait *wait);

/* What was last wrong with the disk, as ERR_PENDING; NULL once all is recorded again. */
const struct err *writer_problem(const struct writer *writer);
/* The same, even if it has passed: the reason for a wait's outcome. */
const struct err *writer_last_problem(const struct writer *writer);
/* Has the disk tried, without changing it, so that writer_problem() will know. */
void writer_check(struct writer *writer);

/* Changes whenever a record is dropped. */
uint64_t writer_generation(const struct writer *writer);

/* Has the file replaced with a snapshot, before any later record is written. */
void writer_rewrite(struct writer *writer);

/* Blocks until all that is queued is written, and synced unless `flags` has STORE_LAZY, or until
 * the disk is stuck. For start-up and shutdown. Returns whether all is well. */
bool writer_flush(struct writer *writer, unsigned flags);
