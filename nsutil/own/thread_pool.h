/* thread_pool.h: runs a job in threads while the calling thread watches. Internal to the engine. */
#pragma once

#include "nsutil/err.h"

struct own_thread_pool {
	unsigned size; /* at most OWN_MAX_THREADS; fewer run if no more can be started */
	void (*work)(void *context, unsigned index);
	void (*tick)(void *context); /* in the calling thread, every OWN_PROGRESS_MS */
	void *context;
};

/* Returns 0 when every thread has ended, or -1 if none could be started. */
int own_thread_pool_run(const struct own_thread_pool *pool, struct err *e);
