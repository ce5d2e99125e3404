/* spelling.h: compares words as people type them. Letter case is ignored, and '_' is '-'. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool spelling_same(const char *a, size_t a_length, const char *b, size_t b_length);

/* Set `typed` and `length`, offer every known word, then read `best`: NULL if none came close. */
struct near_miss {
	const char *typed;
	size_t length;
	const char *best;
	size_t distance;
};

void near_miss_consider(struct near_miss *miss, const char *word);
