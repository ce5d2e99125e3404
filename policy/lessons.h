/* lessons.h: what a plugin was seen to do, and the smallest profile that allows it. */
#pragma once

#include <stdio.h>

#include "policy/profile.h"

enum {
	LESSONS_CALLS = 1024
};

/* Begins as all zeros. */
struct lessons {
	struct {
		bool seen;
		bool overstepped; /* the profile that it ran under would have refused it */
	} calls[LESSONS_CALLS];
	struct grants grants; /* for directories: each bind's source */
	bool overflowed;
};

void lessons_note_call(struct lessons *lessons, int number, bool allowed);
void lessons_note_grants(struct lessons *lessons, const struct grants *base,
			 const struct grants *used);

/* Writes a profile that extends none. `base` is the one that the plugin ran under. */
int lessons_write(const struct lessons *lessons, const struct profile *base, FILE *out,
		  struct err *e);
