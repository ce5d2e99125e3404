/* queue.h: a short queue through which threads share work. Internal to the engine.
 *
 * Workers make work too, so adding never waits: whoever finds the queue full does the work. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "nsutil/own/own.h"

enum {
	OWN_QUEUE_SLOTS_PER_THREAD = 2
};

struct own_queue {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	void *items[OWN_QUEUE_SLOTS_PER_THREAD * OWN_MAX_THREADS];
	unsigned capacity, count;
	unsigned in_progress; /* taken and not yet done */
};

void own_queue_init(struct own_queue *queue, unsigned threads);
/* False if the queue is full. */
bool own_queue_offer(struct own_queue *queue, void *item);
/* Waits for an item. Returns NULL when there is none and nobody is left to offer one. */
void *own_queue_take(struct own_queue *queue);
/* Ends the work on an item that was taken. */
void own_queue_done(struct own_queue *queue);
