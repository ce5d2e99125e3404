#include "nsutil/own/thread_pool.h"

#include <pthread.h>
#include <signal.h>

#include "nsutil/clock.h"

struct pool_thread {
	const struct own_thread_pool *pool;
	unsigned index;
	pthread_t id;
};

static void *run_thread(void *argument)
{
	const struct pool_thread *thread = argument;

	thread->pool->work(thread->pool->context, thread->index);
	return NULL;
}

static struct timespec next_tick(void)
{
	struct timeval when = clock_timeval(clock_now_ms() + OWN_PROGRESS_MS);

	return (struct timespec){ when.tv_sec, when.tv_usec * 1000 };
}

int own_thread_pool_run(const struct own_thread_pool *pool, struct err *e)
{
	struct pool_thread threads[OWN_MAX_THREADS];
	sigset_t all, before;
	unsigned count = 0;
	int status = 0;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	while (count < pool->size && status == 0) {
		threads[count] = (struct pool_thread){ .pool = pool, .index = count };
		status = pthread_create(&threads[count].id, NULL, run_thread, &threads[count]);
		count += status == 0;
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);

	struct timespec tick = next_tick();
	for (unsigned i = 0; i < count; i++) {
		while (pthread_clockjoin_np(threads[i].id, NULL, CLOCK_MONOTONIC, &tick) != 0) {
			own_job_report(pool->job);
			tick = next_tick();
		}
	}
	return count > 0 ? 0 : err_set(e, ERR_INTERNAL, status, "cannot start a thread");
}
