#include "nsutil/own/thread_pool.h"

#include <pthread.h>
#include <signal.h>

#include "nsutil/clock.h"
#include "nsutil/own/own.h"

struct shift {
	const struct own_thread_pool *pool;
	pthread_mutex_t lock;
	pthread_cond_t one_ended;
	unsigned begun, ended;
};

static void *run_member(void *argument)
{
	struct shift *shift = argument;

	pthread_mutex_lock(&shift->lock);
	unsigned index = shift->begun++;
	pthread_mutex_unlock(&shift->lock);

	shift->pool->work(shift->pool->context, index);

	pthread_mutex_lock(&shift->lock);
	shift->ended++;
	pthread_cond_signal(&shift->one_ended);
	pthread_mutex_unlock(&shift->lock);
	return NULL;
}

/* False if it is time for a tick first. */
static bool wait_for_all(struct shift *shift, unsigned count)
{
	struct timeval when = clock_timeval(clock_now_ms() + OWN_PROGRESS_MS);
	struct timespec deadline = { when.tv_sec, when.tv_usec * 1000 };
	int status = 0;

	pthread_mutex_lock(&shift->lock);
	while (shift->ended < count && status == 0)
		status = pthread_cond_timedwait(&shift->one_ended, &shift->lock, &deadline);
	bool all_ended = shift->ended == count;
	pthread_mutex_unlock(&shift->lock);
	return all_ended;
}

int own_thread_pool_run(const struct own_thread_pool *pool, struct err *e)
{
	struct shift shift = { .pool = pool, .lock = PTHREAD_MUTEX_INITIALIZER };
	pthread_t threads[OWN_MAX_THREADS];
	pthread_condattr_t monotonic;
	sigset_t all, before;
	unsigned count = 0;
	int status = 0;

	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&shift.one_ended, &monotonic);
	pthread_condattr_destroy(&monotonic);

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	while (count < pool->size &&
	       (status = pthread_create(&threads[count], NULL, run_member, &shift)) == 0)
		count++;
	pthread_sigmask(SIG_SETMASK, &before, NULL);

	while (!wait_for_all(&shift, count))
		pool->tick(pool->context);
	for (unsigned i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	pthread_cond_destroy(&shift.one_ended);
	return count > 0 ? 0 : err_set(e, ERR_INTERNAL, status, "cannot start a thread");
}
