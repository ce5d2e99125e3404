/* table_reader.h: reads the node's mount table in a thread, so that the event loop does not wait.
 *
 * A request gets a table whose read began after it was made, and requests that wait together share
 * one read. They are answered in order, from the event loop. The reader needs no process. If not
 * even a thread can be started, the loop reads the table itself. */
#pragma once

#include <sys/queue.h>

#include "nsutil/mount/table.h"
#include "supervisor/plugin/stop.h"

struct table_reader;

/* Gets either a borrowed table, or NULL and the error. */
typedef void table_fn(void *arg, const struct mount_table *table, const struct err *e);

/* Lives in its owner, zeroed at first. The fields are private. */
struct table_request {
	TAILQ_ENTRY(table_request) entry;
	struct table_reader *reader; /* while it waits */
	uint64_t after;              /* the number of reads that had begun */
	table_fn *done;
	void *arg;
};

/* Borrows `stop`, which waits for a read. */
struct table_reader *table_reader_new(struct event_base *base, const struct mntns *ns,
				      struct stop *stop, struct err *e);
/* For when the loop has ended: answers the requests that wait, and from then on each one before
 * table_reader_ask() returns. Takes NULL. */
void table_reader_halt(struct table_reader *reader);
/* Takes NULL. */
void table_reader_free(struct table_reader *reader);

/* Calls `done` once. A request that is waiting already starts over. */
void table_reader_ask(struct table_reader *reader, struct table_request *request, table_fn *done,
		      void *arg);
/* Harmless on one that has been answered or was never made. */
void table_request_cancel(struct table_request *request);

static inline bool table_request_waits(const struct table_request *request)
{
	return request->reader != NULL;
}

/* Operations go on during a read. What they see at a path replaces what that read finds there, so
 * that the table is never behind the volume's record. */
void table_reader_note_view(struct table_reader *reader, const char *path,
			    const struct mount_view *view);

/* Shows `seen` every table, before those who asked for it. NULL ends that. */
void table_reader_observe(struct table_reader *reader,
			  void (*seen)(void *arg, const struct mount_table *table), void *arg);

/* How many reads have begun. In a callback, the table is that of the last. */
uint64_t table_reader_count(const struct table_reader *reader);
/* The processor time that the latest read took. */
int64_t table_reader_cost_us(const struct table_reader *reader);
