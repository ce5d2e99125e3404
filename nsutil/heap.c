#include "nsutil/heap.h"

#include <malloc.h>

enum {
	RESERVED_BYTES = 1 << 20
};

static _Atomic size_t reserved;

void heap_reserve(void)
{
	reserved = RESERVED_BYTES;
	/* So that the room comes from the heap, and free() leaves it there. */
	mallopt(M_MMAP_THRESHOLD, 2 * RESERVED_BYTES);
	mallopt(M_TOP_PAD, RESERVED_BYTES);
	/* A thread could not use it from a heap of its own. */
	mallopt(M_ARENA_MAX, 1);

	void *volatile room = malloc(RESERVED_BYTES);
	free(room);
}

void heap_trim(void)
{
	malloc_trim(reserved);
}
