/* exposition.h: Prometheus's text format. Write errors stay in the stream. */
#pragma once

#include <stdint.h>
#include <stdio.h>

struct family {
	FILE *out;
	const char *name;
};

/* Names and values in turn. A value may hold anything: it is escaped, and cut if it is long. */
#define LABELS(...) ((const char *const[]){ __VA_ARGS__, NULL })

struct family family_begin(FILE *out, const char *name, const char *type, const char *help);
/* `labels` may be NULL. */
void family_add(struct family family, uint64_t value, const char *const *labels);
