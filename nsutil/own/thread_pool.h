/* thread_pool.h: runs a job in threads while the calling thread watches. Internal to the engine. */
#pragma once

#include "nsutil/own/visit.h"

struct own_thread_pool {
	unsigned size; /* at most OWN_MAX_THREADS; fewer run if no more can be started */
	void (*work)(void *context, unsigned index);
	void *context;
	struct own_job *job; /* the calling thread reports its progress every OWN_PROGRESS_MS */
};

/* Returns 0 when every thread has ended, or -1 if none could be started. */
int own_thread_pool_run(const struct own_thread_pool *pool, struct err *e);
