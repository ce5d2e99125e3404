/* util.h: the few macros that every file shares. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#define ARRAY_SIZE(a) (sizeof(a) / sizeof((a)[0]))
#define BIT(number) (UINT64_C(1) << (number))
#define PRINTF_LIKE(format_index, first_index)                                                     \
	__attribute__((format(printf, format_index, first_index)))

static inline void free_indirect(void *pointer)
{
	free(*(void **)pointer);
}

/* Frees the variable when it leaves scope. Initialise it where it is declared. */
#define AUTO_FREE __attribute__((cleanup(free_indirect)))

/* Defines NAME_indirect(), with which a cleanup attribute calls NAME() on its variable. */
#define DEFINE_CLEANUP(type, name)                                                                 \
	static inline void name##_indirect(__typeof__(type) *variable)                             \
	{                                                                                          \
		name(*variable);                                                                   \
	}
