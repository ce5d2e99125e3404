#include "nsutil/secret.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

void secret_free(void *memory)
{
	if (memory)
		explicit_bzero(memory, malloc_usable_size(memory));
	free(memory);
}

void *secret_realloc(void *memory, size_t size)
{
	size_t old_size = memory ? malloc_usable_size(memory) : 0;

	if (memory && size <= old_size)
		return memory;

	void *grown = malloc(size);
	if (grown && memory) {
		memcpy(grown, memory, old_size);
		secret_free(memory);
	}
	return grown;
}
