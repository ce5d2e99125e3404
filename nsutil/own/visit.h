/* visit.h: what a walk does with one entry, and its counts. Internal to the engine.
 *
 * A failure is counted and the walk goes on. An entry that has vanished is no failure. */
#pragma once

#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>

#include "nsutil/own/inode.h"
#include "nsutil/own/own.h"

enum {
	/* The first writes are read back, and up to this many are a small repair. */
	OWN_FEW_WRITES = 32,
	OWN_INODE_LOCKS = 64
};

/* One per thread. Only that thread writes it, so it has a cache line to itself. */
struct own_visitor {
	_Alignas(64) struct own_job *job;
	_Atomic uint64_t seen, changed, failed;
	bool last_was_wrong;
};

/* What the threads of one walk share. Set the first fields, then call own_job_init(). */
struct own_job {
	const struct ownership_spec *spec;
	const struct own_options *options;
	const struct own_mount *mount;
	/* Called once, by any thread, when the walk has outgrown a small repair; may be NULL. */
	void (*many_writes)(void *context);
	void *context;

	atomic_bool stop;
	atomic_uint early_writes;
	atomic_uint ignored_writes;
	atomic_bool has_error;
	struct err first_error; /* read it once the threads have ended */
	struct own_visitor visitors[OWN_MAX_THREADS];
	pthread_mutex_t inode_locks[OWN_INODE_LOCKS];
};

void own_job_init(struct own_job *job);
struct own_counts own_job_counts(const struct own_job *job);
/* Reports progress, and stops the job if the caller says so. */
void own_job_report(struct own_job *job);

static inline bool own_stopped(const struct own_visitor *visitor)
{
	return atomic_load_explicit(&visitor->job->stop, memory_order_relaxed);
}

/* Fixes an entry and returns -1; or, if it is a directory, returns it open for reading. The
 * caller lists that, then calls own_visit_listed(): a new owner may shut us out. Holds at most
 * two descriptors at a time. */
int own_visit(struct own_visitor *visitor, int dir_fd, const struct dirent64 *entry);
void own_visit_listed(struct own_visitor *visitor, int fd);

/* getdents64(), but a failure is counted and taken for the end. */
size_t own_visit_read(struct own_visitor *visitor, int fd, void *buffer, size_t size);

/* Counts a failure: "cannot VERB 'PATH': " and `why`, or the text of errno if that is NULL. */
void own_visit_fail(struct own_visitor *visitor, const char *verb, int dir_fd, const char *name,
		    const char *why);
