#include "nsutil/own/queue.h"

void own_queue_init(struct own_queue *queue, unsigned threads)
{
	*queue = (struct own_queue){ .lock = PTHREAD_MUTEX_INITIALIZER,
				     .changed = PTHREAD_COND_INITIALIZER,
				     .capacity = OWN_QUEUE_SLOTS_PER_THREAD * threads };
}

bool own_queue_offer(struct own_queue *queue, void *item)
{
	pthread_mutex_lock(&queue->lock);
	bool has_room = queue->count < queue->capacity;
	if (has_room) {
		queue->items[queue->count++] = item;
		pthread_cond_signal(&queue->changed);
	}
	pthread_mutex_unlock(&queue->lock);
	return has_room;
}

void *own_queue_take(struct own_queue *queue)
{
	void *item = NULL;

	pthread_mutex_lock(&queue->lock);
	while (queue->count == 0 && queue->in_progress > 0)
		pthread_cond_wait(&queue->changed, &queue->lock);
	if (queue->count > 0) {
		item = queue->items[--queue->count];
		queue->in_progress++;
	}
	pthread_mutex_unlock(&queue->lock);
	return item;
}

void own_queue_done(struct own_queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	if (--queue->in_progress == 0)
		pthread_cond_broadcast(&queue->changed);
	pthread_mutex_unlock(&queue->lock);
}
