#include "supervisor/config/spelling.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

enum {
	LONGEST_WORD = 40,
	SHORTEST_PREFIX = 3,
	PREFIX_DISTANCE = 3 /* a typing error ranks above an abbreviation */
};

static bool same_letter(char a, char b)
{
	return (a == '_' ? '-' : tolower((unsigned char)a)) ==
	       (b == '_' ? '-' : tolower((unsigned char)b));
}

bool spelling_same(const char *a, size_t a_length, const char *b, size_t b_length)
{
	if (a_length != b_length)
		return false;
	for (size_t i = 0; i < a_length; i++)
		if (!same_letter(a[i], b[i]))
			return false;
	return true;
}

/* Counts letters added, dropped, changed, or swapped with their neighbour. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
	unsigned char cost[LONGEST_WORD + 1][LONGEST_WORD + 1] = { 0 };

	for (size_t i = 0; i <= a_length; i++)
		for (size_t j = 0; j <= b_length; j++) {
			size_t best = i + j;

			if (i > 0 && j > 0)
				best = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1,
					   cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
			if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
			    same_letter(a[i - 2], b[j - 1]))
				best = MIN(best, cost[i - 2][j - 2] + 1);
			cost[i][j] = best;
		}
	return cost[a_length][b_length];
}

void near_miss_consider(struct near_miss *miss, const char *word)
{
	size_t length = strlen(word);

	if (miss->length > LONGEST_WORD || length > LONGEST_WORD)
		return;

	size_t distance = edit_distance(miss->typed, miss->length, word, length);
	if (distance > (length < 6 ? 1U : 2U)) {
		size_t common = MIN(miss->length, length);

		if (common < SHORTEST_PREFIX || !spelling_same(miss->typed, common, word, common))
			return;
		distance = PREFIX_DISTANCE;
	}
	if (!miss->best || distance < miss->distance) {
		miss->best = word;
		miss->distance = distance;
	}
}
