/* secret.h: heap memory that may have held a secret is wiped before it is given back.
 *
 * These take any pointer from malloc(), so they also serve as a library's allocator. */
#pragma once

#include "nsutil/util.h"

void secret_free(void *memory);
void *secret_realloc(void *memory, size_t size);

DEFINE_CLEANUP(char *, secret_free)
#define AUTO_SECRET __attribute__((cleanup(secret_free_indirect)))
